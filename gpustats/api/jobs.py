"""/api/v1/jobs"""

from typing import TypedDict
from urllib.parse import urljoin

from django.conf import settings
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.reports import arrays, folded_jobs, jobs


class Page(TypedDict):
    results: list[arrays.Row]
    next: str | None


def public_url(request: Request) -> str:
    """Returns the request's address as its caller knows it. A proxy may pass on another host or port."""
    if settings.SITE_URL:
        return urljoin(settings.SITE_URL, request.get_full_path())
    return request.build_absolute_uri()


class JobListView(APIView):
    @described("listJobs", folded_jobs.ListParams, Page, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """GPU jobs, newest first. CSV gives all of them."""
        asked = folded_jobs.ListParams.read(request.query_params)
        caller = required_caller(request)
        lister = folded_jobs if asked.get("fold") else jobs
        if asked.get("format") == "csv":
            return csv_reply("jobs", jobs.columns(), lister.flat_rows(caller, asked), asked)
        results, next_cursor = lister.list_page(caller, asked)
        page: Page = {"results": results, "next": None}
        if next_cursor:
            page["next"] = replace_query_param(public_url(request), "cursor", next_cursor.encode())
        return Response(page)


class JobView(APIView):
    @described("getJob", None, jobs.Detail)
    def get(self, request: Request, id: int) -> Response:
        """One job by our id, with its devices, runs, findings and events, and what it asked for."""
        caller = required_caller(request)
        job = jobs.visible_job(caller, id)
        return Response(jobs.detail(job, jobs.read_timeline(job), caller))


class TimelineView(APIView):
    @described("getTimeline", None, jobs.TimelineShape)
    def get(self, request: Request, id: int) -> Response:
        """Each device minute by minute, averaged down for long jobs. Null is unmeasured."""
        job = jobs.visible_job(required_caller(request), id)
        return Response(jobs.timeline_shape(jobs.read_timeline(job)))
