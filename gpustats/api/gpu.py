"""The original's /api/gpu: one job, the overview, and capture."""

from typing import Any, NotRequired, TypedDict

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.api import capturing
from gpustats.api.auth import OriginalRoutes, caller_of
from gpustats.api.schema import described
from gpustats.ledger.models import Job
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage import totals
from gpustats.reports import jobs, live_jobs, params
from gpustats.reports.errors import Problem, require_history
from gpustats.reports.lookup import one_job


class GpuParams(params.RangeParams):
    job_id = params.job_id()


class JobData(TypedDict):
    jobId: str
    avgUtilization: float
    memoryPct: float
    gpuCount: int
    isUnderutilized: bool
    source: str
    isComplete: NotRequired[bool]
    tier: str
    cluster: str
    totals: jobs.Totals | None


class OverviewData(TypedDict):
    avgUtilization: float
    memoryUtilization: float
    totalGPUs: int
    totalJobs: int
    underutilizedJobs: int


class Reply(TypedDict):
    status: int
    data: JobData | OverviewData
    source: str
    tier: str


class GpuView(APIView):
    permission_classes = [OriginalRoutes]

    @described("getGpu", GpuParams, Reply)
    def get(self, request: Request) -> Response:
        """With `job_id`, one job. Without, an overview of the stored jobs that overlap a range."""
        asked = GpuParams.read(request.query_params)
        caller = caller_of(request)
        reply: Reply
        if "job_id" in asked:
            data = _job_data(one_job(asked["job_id"], asked.get("cluster"), caller))
            reply = {"status": 200, "data": data, "source": data["source"], "tier": data["tier"]}
        else:
            reply = {"status": 200, "data": _overview(asked, caller), "source": "database", "tier": "database"}
        return Response(reply)

    @described("capture", capturing.CaptureParams, capturing.Reply)
    def post(self, request: Request) -> Response:
        """Captures now, at most once a minute."""
        require_history()
        asked = capturing.CaptureParams.read(request.query_params)
        if asked.get("dry_run"):
            return Response(capturing.dry_run(asked.get("cluster")))
        return Response(capturing.capture_now())


def _job_data(job: live_jobs.LiveJob) -> JobData:
    """Returns the current values if Prometheus has the job, and otherwise its stored means."""
    stored = job.stored or Job()
    if job.now:
        utilization: float | None = round(job.now.utilization, 1)
        memory = figures.tenths(job.now.memory)
        gpu_count = job.now.gpu_count
    else:
        means = figures.totals(stored)
        utilization = means["avgUtilization"]
        memory = means["avgMemoryPct"]
        gpu_count = stored.gpu_count
    data: JobData = {
        "jobId": job.raw_id,
        "avgUtilization": utilization or 0,
        "memoryPct": memory or 0,
        "gpuCount": gpu_count,
        "isUnderutilized": figures.is_underutilized(utilization),
        "source": "prometheus" if job.now else "database",
        "tier": job.tier,
        "cluster": job.cluster,
        "totals": jobs.job_shapes([stored])[0]["totals"] if job.stored else None,
    }
    if not job.now:
        data["isComplete"] = stored.is_complete
    return data


def _overview(asked: dict[str, Any], caller: Caller | None) -> OverviewData:
    require_history()
    scope = scope_of(caller) if caller else EVERYTHING
    sums = totals.overview(scope, params.to_filter(asked))
    if not sums["jobs"]:
        raise Problem(404, "No stored job overlaps this range.")
    return {
        "avgUtilization": figures.percent(sums["busy_seconds"], sums["gpu_seconds"]) or 0,
        "memoryUtilization": figures.percent(sums["memory_used_seconds"], sums["memory_seconds"]) or 0,
        "totalGPUs": round(sums["gpu_count"]),
        "totalJobs": round(sums["jobs"]),
        "underutilizedJobs": round(sums["underutilized"]),
    }
