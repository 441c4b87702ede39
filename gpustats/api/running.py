"""/api/v1/running"""

from typing import TypedDict

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.accounting import figures
from gpustats.api.auth import required_caller
from gpustats.api.schema import described
from gpustats.ledger.ingest import progress
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.reports import jobs, live_jobs, params
from gpustats.telemetry import live


class RunningParams(params.ClusterParams):
    job_id = params.job_id()


class DeviceNow(jobs.DeviceName):
    utilization: float | None
    memoryPct: float | None
    isShared: bool


class RunningJob(TypedDict):
    id: int | None
    jobId: str
    displayId: str
    cluster: str
    jobName: str
    userName: str
    account: str
    state: str
    start: str | None
    gpuCount: int
    nodeNames: list[str]
    utilization: float | None
    memoryPct: float | None
    avgUtilization: float | None
    devices: list[DeviceNow]


class Running(TypedDict):
    results: list[RunningJob]
    tier: str
    capturedUntil: str | None


class RunningView(APIView):
    @described("listRunning", RunningParams, Running)
    def get(self, request: Request) -> Response:
        """The running jobs, with each device's current utilization and memory. Up to 15 s old."""
        asked = RunningParams.read(request.query_params)
        tier, rows = live_jobs.jobs_on_devices(required_caller(request), asked.get("cluster"), asked.get("job_id"))
        reply: Running = {
            "results": [_job(row) for row in rows],
            "tier": tier,
            "capturedUntil": times.iso(progress.captured_until()),
        }
        return Response(reply)


def _job(row: live_jobs.JobOnDevices) -> RunningJob:
    stored = row.job.stored or Job(display_id=row.job.raw_id)
    node_names = sorted({now.device.node for now in row.devices})
    return {
        "id": stored.id,
        "jobId": row.job.raw_id,
        "displayId": stored.display_id,
        "cluster": row.job.cluster,
        "jobName": stored.name,
        "userName": stored.user,
        "account": stored.account,
        "state": stored.state,
        "start": times.iso(stored.start or None),
        "gpuCount": len(row.devices) or stored.gpu_count,
        "nodeNames": node_names or stored.node_names,
        "utilization": figures.tenths(row.measured.utilization) if row.measured else None,
        "memoryPct": figures.tenths(row.measured.memory) if row.measured else None,
        "avgUtilization": figures.percent(stored.busy_seconds, stored.gpu_seconds),
        "devices": [_device(now) for now in row.devices],
    }


def _device(now: live.DeviceNow) -> DeviceNow:
    return {
        **jobs.device_name(now.device),
        "utilization": figures.tenths(now.utilization),
        "memoryPct": figures.tenths(now.memory),
        "isShared": len(now.job_ids) > 1,
    }
