"""The original's /api/gpu/report."""

import re
from typing import TypedDict

import orjson
from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.api.auth import OriginalRoutes, caller_of
from gpustats.api.schema import described
from gpustats.lib import times
from gpustats.reports import live_figures, live_jobs, params, tiers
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
        asked = ReportParams.read(request.query_params)
        caller = caller_of(request)
        range_seconds = asked["timeRange"]
        cluster = asked.get("cluster")
        if "job_id" in asked:
            job = one_job(asked["job_id"], cluster, caller)
            return Response(_reply(_one_job(job, range_seconds)))

        def encoded_reply() -> bytes:
            return orjson.dumps(_reply(_all_jobs(range_seconds, cluster, caller)))

        # Cached as bytes, as building thousands of rows costs more than the rest.
        # The key has what the caller may see at this moment, so a reply is never used once a right has ended.
        audience = scope_of(caller) if caller else None
        body = tiers.cached(f"report {range_seconds} {cluster!r} {audience!r}", encoded_reply)
        return HttpResponse(body, content_type="application/json")


def _reply(data: AllJobs | OneJob) -> Reply:
    return {"status": 200, "data": data, "tier": data["tier"]}


def _one_job(live_job: live_jobs.LiveJob, range_seconds: int) -> OneJob:
    job = live_figures.of_job(live_job, range_seconds)
    return {
        "jobId": job.raw_id,
        "cluster": job.cluster,
        "averageUtilization": job.utilization,
        "gpuCount": job.gpu_count,
        "duration": figures.hours(job.elapsed_seconds),
        "wastedGpuHours": figures.hours(job.wasted_seconds),
        "isUnderutilized": figures.is_underutilized(job.utilization),
        "tier": live_job.tier,
    }


def _all_jobs(range_seconds: int, cluster: str | None, caller: Caller | None) -> AllJobs:
    report = live_figures.of_running_jobs(range_seconds, cluster, caller)
    rows = [_row(job, with_names=caller is not None) for job in report.jobs]
    return {
        "systemMetrics": {
            "averageUtilization": report.utilization,
            "underutilizedJobCount": sum(row["isUnderutilized"] for row in rows),
            "totalWastedGpuHours": figures.hours(report.wasted_seconds),
            "totalJobs": len(rows),
        },
        "jobs": rows,
        "tier": report.tier,
    }


def _row(job: live_figures.JobFigures, with_names: bool) -> ReportJob:
    return {
        "jobId": job.raw_id,
        "cluster": job.cluster,
        "userName": job.user if with_names else "",
        "account": job.account if with_names else "",
        "avgUtilization": job.utilization,
        "gpuCount": job.gpu_count,
        "isUnderutilized": figures.is_underutilized(job.utilization),
        "nodeNames": job.nodes,
        "gpuModel": job.model,
    }
