"""/api/v1/jobs"""

from typing import TypedDict

from django.db.models import QuerySet
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from gpustats.access.callers import Caller, visible_jobs
from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.ledger import bulk, job_search, reviews, timelines
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.reports import jobs as shapes
from gpustats.reports import params
from gpustats.reports.errors import Problem

MOST_POINTS = 1500
CSV_COLUMNS = [name for name in shapes.JobShape.__annotations__ | shapes.Totals.__annotations__ if name != "totals"]


class Page(TypedDict):
    results: list[shapes.JobShape]
    next: str | None


class Detail(shapes.JobShape):
    devices: list[shapes.DeviceShape]
    runs: list[shapes.RunShape]
    findings: list[shapes.FindingShape]


class JobListView(APIView):
    @described("listJobs", params.ListParams, Page, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """GPU jobs, newest first. CSV gives all of them."""
        asked = params.ListParams.read(request.query_params)
        jobs = params.to_filter(asked).apply(visible_jobs(required_caller(request)))
        ordering, limit = asked["ordering"], asked["limit"]
        if asked.get("format") == "csv":
            return jobs_csv(job_search.ordered(jobs, ordering))
        after = asked["cursor"][1:] if "cursor" in asked else None
        with one_state():
            found = list(job_search.ordered(jobs, ordering, after)[: limit + 1])
            page: Page = {"results": shapes.job_shapes(found[:limit]), "next": None}
        if len(found) > limit:
            cursor = params.to_cursor(ordering, vars(found[limit - 1])["rank"], found[limit - 1].id)
            page["next"] = replace_query_param(request.build_absolute_uri(), "cursor", cursor)
        return Response(page)


class JobView(APIView):
    @described("getJob", None, Detail)
    def get(self, request: Request, id: int) -> Response:
        """One job by our id, with its devices, runs and findings."""
        job = visible_job(required_caller(request), id)
        return Response(detail(job, timelines.of_job(job, MOST_POINTS)))


class TimelineView(APIView):
    @described("getTimeline", None, shapes.TimelineShape)
    def get(self, request: Request, id: int) -> Response:
        """Each device minute by minute, averaged down for long jobs. Null is unmeasured."""
        return Response(shapes.timeline_shape(timelines.of_job(visible_job(required_caller(request), id), MOST_POINTS)))


def detail(job: Job, timeline: timelines.JobTimeline) -> Detail:
    return {
        **shapes.job_shapes([job])[0],
        "devices": [shapes.device_shape(series) for series in timeline.devices],
        "runs": [shapes.run_shape(run) for run in job_search.runs_of(job)],
        "findings": [shapes.finding_shape(finding) for finding in reviews.findings(job)],
    }


def jobs_csv(jobs: QuerySet[Job]) -> HttpResponseBase:
    batches = map(shapes.job_shapes, bulk.batches(jobs.iterator(), params.LARGEST_PAGE))
    return csv_reply("jobs", CSV_COLUMNS, ({**row, **row["totals"]} for batch in batches for row in batch))


def visible_job(caller: Caller, our_id: int) -> Job:
    job = job_search.by_our_id(visible_jobs(caller), min(our_id, 2**63 - 1))
    if job is None:
        raise Problem(404, "There is no such job.")
    return job
