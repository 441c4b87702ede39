"""The original's /api/gpu/node."""

import re
from typing import TypedDict

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import visible_jobs
from gpustats.accounting import figures
from gpustats.api.auth import OriginalRoutes, caller_of
from gpustats.api.schema import described
from gpustats.ledger.models import Job
from gpustats.reports import live_jobs, params
from gpustats.reports.errors import Problem
from gpustats.reports.lookup import ambiguous
from gpustats.telemetry.live import DeviceNow


def host_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_:][A-Za-z0-9_.:-]*", text):
        raise ValueError(f"{text[:40]!r} is not a host name")
    return text


class NodeParams(params.ClusterParams):
    name = params.Text("A short or a full host name", host_name, required=True)


class Row(TypedDict):
    gpu: str
    modelName: str
    hpcJob: str
    utilization: float
    isMeasured: bool
    migInstance: str
    migProfile: str


class Reply(TypedDict):
    status: int
    data: list[Row]
    tier: str


class NodeView(APIView):
    permission_classes = [OriginalRoutes]

    @described("getNode", NodeParams, Reply)
    def get(self, request: Request) -> Response:
        """A node's devices, each with its current job and five-minute mean utilization."""
        asked, caller = NodeParams.read(request.query_params), caller_of(request)
        tier, devices = live_jobs.node_devices(asked["name"])
        if cluster := asked.get("cluster"):
            labelled = [one for one in devices if one.device.cluster == cluster]
            named_by_slurm = not labelled and Job.objects.filter(label="", cluster=cluster).exists()
            devices = [one for one in devices if not one.device.cluster] if named_by_slurm else labelled
        if not devices:
            raise Problem(404, f"No GPU was found on node {asked['name']}.")
        if len(clusters := {one.device.cluster for one in devices}) > 1:
            raise ambiguous(f"Node {asked['name']}", clusters)
        shown = {job_id for one in devices for job_id in one.job_ids}
        if caller and not caller.sees_everything:
            own = visible_jobs(caller).filter(raw_id__in=shown, label__in=clusters, closed_at=None)
            shown = set(own.values_list("raw_id", flat=True))
        reply: Reply = {"status": 200, "data": [_row(one, shown) for one in devices], "tier": tier}
        return Response(reply)


def _row(now: DeviceNow, shown: set[str]) -> Row:
    job = "0"  # none
    if now.job_ids:
        job = next((job_id for job_id in reversed(now.job_ids) if job_id in shown), "")  # "" is someone else's
    return {
        "gpu": now.device.gpu,
        "modelName": now.device.model,
        "hpcJob": job,
        "utilization": figures.tenths(now.utilization) or 0,
        "isMeasured": now.utilization is not None,
        "migInstance": now.device.instance,
        "migProfile": now.device.profile,
    }
