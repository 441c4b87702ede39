"""/api/v1/usage and /api/v1/capacity"""

import time

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.lib import times
from gpustats.reports import capacity, params, usage
from gpustats.reports.errors import Problem


class UsageView(APIView):
    @described("getUsage", params.UsageParams, usage.Usage, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """GPU time and cost within a range, added up by one key."""
        asked = params.UsageParams.read(request.query_params)
        by = asked["by"]
        reply = usage.usage_shape(required_caller(request), params.to_filter(asked), by)
        if asked.get("format") == "csv":
            return csv_reply(f"usage-by-{by}", usage.columns(by), reply["results"], asked)
        return Response(reply)


class CapacityView(APIView):
    @described("getCapacity", params.CapacityParams, capacity.Capacity, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """Where all GPU-hours went, by default in the last day. For admins and viewers."""
        if not required_caller(request).sees_everything:
            raise Problem(403, "Capacity covers everyone's jobs, so it needs the role admin or viewer.")
        asked = params.CapacityParams.read(request.query_params)
        end = asked.get("end", time.time())
        start = asked.get("start", max(end - times.DAY, 0))
        is_by_model = "by" in asked
        shape = capacity.shape_by_model if is_by_model else capacity.shape_over_time
        reply = shape(start, end, asked.get("cluster"), asked.get("model"))
        if asked.get("format") == "csv":
            name = "capacity-by-model" if is_by_model else "capacity"
            return csv_reply(name, capacity.columns(is_by_model), reply["results"], asked)
        return Response(reply)
