"""/api/v1/usage and /api/v1/capacity"""

import time
from collections.abc import Mapping
from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.jobs import public_url
from gpustats.api.rendering import csv_reply, json_stream
from gpustats.api.schema import described
from gpustats.lib import times
from gpustats.reports import capacity, params, usage
from gpustats.reports.errors import Problem
from gpustats.reports.usage_by_job import SortedJobs


class UsageView(APIView):
    @described("getUsage", params.UsageParams, usage.Usage, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """GPU time and cost within a range, added up by one key."""
        asked = params.UsageParams.read(request.query_params)
        by = asked["by"]
        if by == "job":
            return _by_job(request, asked)
        reply = usage.usage_shape(required_caller(request), params.to_filter(asked), by)
        if asked.get("format") == "csv":
            return csv_reply(f"usage-by-{by}", usage.columns(by), reply["results"], asked)
        return Response(reply)


def _by_job(request: Request, asked: Mapping[str, Any]) -> HttpResponseBase:
    jobs = SortedJobs(required_caller(request), params.to_filter(asked))
    if asked.get("format") == "csv":
        return csv_reply("usage-by-job", usage.columns("job"), jobs.rows(), asked)
    offset = asked.get("offset", 0)
    limit = asked.get("limit")
    if limit is None and jobs.count > params.LARGEST_PAGE:
        return json_stream(usage.shape_of_rows([]), jobs.rows(offset))
    reply = usage.shape_of_rows(jobs.rows(offset, limit))
    if limit is not None and offset + limit < jobs.count:
        reply["next"] = replace_query_param(public_url(request), "offset", offset + limit)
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
