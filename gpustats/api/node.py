"""The original's /api/gpu/node."""

import re
from typing import TypedDict

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.accounting import figures
from gpustats.api.auth import OriginalRoutes, caller_of
from gpustats.api.schema import described
from gpustats.reports import live_nodes, params
from gpustats.reports.lookup import one_node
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
        asked = NodeParams.read(request.query_params)
        caller = caller_of(request)
        tier, devices = one_node(asked["name"], asked.get("cluster"))
        visible_ids = live_nodes.visible_raw_ids(devices, caller)
        reply: Reply = {"status": 200, "data": [_row(now, visible_ids) for now in devices], "tier": tier}
        return Response(reply)


def _shown_job_id(now: DeviceNow, visible_ids: set[str]) -> str:
    """Returns the highest id that the caller may see, "0" for no job, or "" for someone else's."""
    if not now.job_ids:
        return "0"
    return max(visible_ids.intersection(now.job_ids), key=int, default="")


def _row(now: DeviceNow, visible_ids: set[str]) -> Row:
    return {
        "gpu": now.device.gpu,
        "modelName": now.device.model,
        "hpcJob": _shown_job_id(now, visible_ids),
        "utilization": figures.tenths(now.utilization) or 0,
        "isMeasured": now.utilization is not None,
        "migInstance": now.device.instance,
        "migProfile": now.device.profile,
    }
