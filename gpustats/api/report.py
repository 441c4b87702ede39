"""The original's /api/gpu/report."""

import re
from typing import TypedDict

import orjson
from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting import figures
from gpustats.api.auth import OriginalRoutes, caller_of
from gpustats.api.schema import described
from gpustats.lib import times
from gpustats.reports import live_jobs, params
from gpustats.reports.lookup import one_job


def _time_range(text: str) -> int:
    if not re.fullmatch(r"[0-9]+[hd]", text):
        raise ValueError(f"{text[:40]!r} is not a number of hours or days, such as 24h or 7d")
    return times.duration(text)


class ReportParams(params.ClusterParams):
    timeRange = params.Text("Hours or days, such as 24h or 30d", _time_range, default="7d")
    job_id = params.job_id()


class SystemMetrics(TypedDict):
    averageUtilization: float
    underutilizedJobCount: int
    totalWastedGpuHours: float
    totalJobs: int


class ReportJob(TypedDict):
    jobId: str
    cluster: str
    userName: str
    account: str
    avgUtilization: float
    gpuCount: int
    isUnderutilized: bool
    nodeNames: list[str]
    gpuModel: str


class AllJobs(TypedDict):
    systemMetrics: SystemMetrics
    jobs: list[ReportJob]
    tier: str


class OneJob(TypedDict):
    jobId: str
    cluster: str
    averageUtilization: float
    gpuCount: int
    duration: float
    wastedGpuHours: float
    isUnderutilized: bool
    tier: str


class Reply(TypedDict):
    status: int
    data: AllJobs | OneJob
    tier: str


class ReportView(APIView):
    permission_classes = [OriginalRoutes]

    @described("getReport", ReportParams, Reply)
    def get(self, request: Request) -> HttpResponse:
        """The jobs running now, with their stored figures over a range."""
        asked, caller = ReportParams.read(request.query_params), caller_of(request)
        over, cluster = asked["timeRange"], asked.get("cluster")
        if "job_id" in asked:
            return Response(_reply(_one_job(one_job(asked["job_id"], cluster, caller), over)))
        # Cached as bytes for each kind of caller, as building thousands of rows costs more than the rest.
        audience = "everything" if caller and caller.sees_everything else repr(caller)
        name = f"report {over} {cluster!r} {audience}"
        body = live_jobs.cached(name, lambda: orjson.dumps(_reply(_all_jobs(over, cluster, caller))))
        return HttpResponse(body, content_type="application/json")


def _reply(data: AllJobs | OneJob) -> Reply:
    return {"status": 200, "data": data, "tier": data["tier"]}


def _one_job(found: live_jobs.Found, over: int) -> OneJob:
    if not found.now and found.stored and found.stored.is_complete:
        over = times.LATEST  # a finished job may lie before the range, and is given whole
    (job,) = live_jobs.over_range([found], over)
    return {
        "jobId": job.raw_id,
        "cluster": job.cluster,
        "averageUtilization": job.utilization,
        "gpuCount": job.gpu_count,
        "duration": figures.hours(job.seconds),
        "wastedGpuHours": figures.hours(job.gpu_seconds - job.busy_seconds),
        "isUnderutilized": figures.is_underutilized(job.utilization),
        "tier": found.tier,
    }


def _all_jobs(over: int, cluster: str | None, caller: Caller | None) -> AllJobs:
    tier, jobs = live_jobs.running_jobs(over)
    jobs = [job for job in jobs if cluster in (None, job.cluster)]
    if caller and not caller.sees_everything:
        own = set(visible_jobs(caller).filter(id__in=[job.id for job in jobs]).values_list("id", flat=True))
        jobs = [job for job in jobs if job.id in own]
    gpu, busy = sum(job.gpu_seconds for job in jobs), sum(job.busy_seconds for job in jobs)
    before_any_capture = figures.percent(
        sum(job.utilization * job.gpu_count for job in jobs), 100 * sum(job.gpu_count for job in jobs)
    )
    return {
        "systemMetrics": {
            "averageUtilization": (figures.percent(busy, gpu) if gpu else before_any_capture) or 0,
            "underutilizedJobCount": sum(figures.is_underutilized(job.utilization) for job in jobs),
            "totalWastedGpuHours": figures.hours(gpu - busy),
            "totalJobs": len(jobs),
        },
        "jobs": [
            {
                "jobId": job.raw_id,
                "cluster": job.cluster,
                "userName": job.user if caller else "",
                "account": job.account if caller else "",
                "avgUtilization": job.utilization,
                "gpuCount": job.gpu_count,
                "isUnderutilized": figures.is_underutilized(job.utilization),
                "nodeNames": job.nodes,
                "gpuModel": job.model,
            }
            for job in jobs
        ],
        "tier": tier,
    }
