"""/api/v1/running"""

from typing import TypedDict

from django.db.models import Q
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting import figures
from gpustats.api.auth import required_caller
from gpustats.api.schema import described
from gpustats.ledger.ingest import progress
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.reports import jobs as shapes
from gpustats.reports import live_jobs, params
from gpustats.telemetry import live


class RunningParams(params.ClusterParams):
    job_id = params.job_id()


class DeviceNow(shapes.DeviceName):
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
        tier, devices = live_jobs.all_devices()
        jobs = [
            job
            for job in _jobs(required_caller(request), tier, devices)
            if asked.get("cluster") in (None, job["cluster"])
            and asked.get("job_id") in (None, job["jobId"], job["displayId"])
        ]
        jobs.sort(key=lambda job: (job["cluster"], len(job["jobId"]), job["jobId"]))
        reply: Running = {"results": jobs, "tier": tier, "capturedUntil": times.iso(progress.captured_until())}
        return Response(reply)


def _jobs(caller: Caller, tier: str, devices: list[live.DeviceNow]) -> list[RunningJob]:
    held = live.by_job(devices)
    # A device may name a job and yet have no valid reading.
    measured = {(one.label, one.job_id): one for one in live.jobs_on(devices)}
    now = [measured.get(key) or live.JobNow(*key, 0, None, 0) for key in held]
    in_slurm = Q(closed_at=None, state__in=("RUNNING", "SUSPENDED"))
    stored = list(Job.objects.filter(Q(raw_id__in={job_id for _, job_id in held}) | in_slurm).order_by("start"))
    found = live_jobs.with_stored(tier, now, stored)
    listed = {one.stored.id for one in found if one.stored}
    found += [
        live_jobs.Found(tier, None, job)
        for job in stored
        if job.id not in listed and not job.is_complete and job.state in ("RUNNING", "SUSPENDED")
    ]
    if not caller.sees_everything:
        own = set(visible_jobs(caller).filter(id__in=[job.id for job in stored]).values_list("id", flat=True))
        found = [one for one in found if one.stored and one.stored.id in own]
    keys = [(one.now.label, one.now.job_id) if one.now else ("", "") for one in found]
    return [_job(one, measured.get(key), held.get(key, [])) for one, key in zip(found, keys, strict=True)]


def _job(found: live_jobs.Found, now: live.JobNow | None, devices: list[live.DeviceNow]) -> RunningJob:
    job = found.stored or Job(display_id=found.raw_id)
    return {
        "id": job.id,
        "jobId": found.raw_id,
        "displayId": job.display_id,
        "cluster": found.cluster,
        "jobName": job.name,
        "userName": job.user,
        "account": job.account,
        "state": job.state,
        "start": times.iso(job.start or None),
        "gpuCount": len(devices) or job.gpu_count,
        "nodeNames": sorted({one.device.node for one in devices}) or job.node_names,
        "utilization": figures.tenths(now.utilization) if now else None,
        "memoryPct": figures.tenths(now.memory) if now else None,
        "avgUtilization": figures.percent(job.busy_seconds, job.gpu_seconds),
        "devices": [_device(one) for one in devices],
    }


def _device(now: live.DeviceNow) -> DeviceNow:
    return {
        **shapes.device_name(now.device),
        "utilization": figures.tenths(now.utilization),
        "memoryPct": figures.tenths(now.memory),
        "isShared": len(now.job_ids) > 1,
    }
