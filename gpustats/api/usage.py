"""/api/v1/usage and /api/v1/capacity"""

import time
from typing import Any, TypedDict

from django.conf import settings
from django.http import HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.ledger import bulk, capacity, lock
from gpustats.ledger.consistency import one_state
from gpustats.ledger.ingest import progress, slurm
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.usage import totals
from gpustats.ledger.usage.grouping import KEYS, Line
from gpustats.lib import times
from gpustats.reports import jobs as shapes
from gpustats.reports import params
from gpustats.reports.errors import Problem

MOST_BUCKETS = 180


class UsageParams(params.FilterParams):
    by = serializers.ChoiceField(list(KEYS), default="account")


class Figures(TypedDict):
    key: str
    jobs: int
    gpuHours: float
    allocatedGpuHours: float | None
    wastedGpuHours: float | None
    idleGpuHours: float | None
    energyKwh: float | None
    avgUtilization: float | None
    coveragePct: float | None


class Row(Figures, shapes.Costs):
    unpricedGpuHours: float | None
    unsizedDeviceHours: float


class JobRow(Row):
    id: int
    cluster: str
    userName: str
    jobName: str


class Usage(TypedDict):
    results: list[Row | JobRow]
    currency: str
    timeZone: str
    capturedUntil: str | None
    slurmReadUntil: str | None


class UsageView(APIView):
    @described("getUsage", UsageParams, Usage, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """GPU time and cost within a range, added up by one key."""
        asked = UsageParams.read(request.query_params)
        found = usage_shape(required_caller(request), params.to_filter(asked), asked["by"])
        if asked.get("format") == "csv":
            return csv_reply(f"usage-by-{asked['by']}", columns(asked["by"]), found["results"])
        return Response(found)


def columns(by: str) -> list[str]:
    names = list((JobRow if by == "job" else Row).__annotations__)
    names.remove("unsizedDeviceHours")
    return [*names, "unsizedDeviceHours"]  # after the job's names too, as columns are only ever added at the end


@one_state()
def usage_shape(caller: Caller, chosen: JobFilter, by: str) -> Usage:
    try:
        lines = totals.usage(scope_of(caller), chosen, by)
    except totals.RangeTooLong as error:
        raise Problem(400, str(error)) from None
    rows: dict[Any, Row | JobRow] = {key: row(str(key), line) for key, line in lines.items()}
    for batch in bulk.batches(rows if by == "job" else ()):
        names = Job.objects.filter(id__in=batch).values_list("id", "display_id", "cluster", "user", "name")
        for our_id, key, cluster, user, name in names:
            named = row(key, lines[our_id])
            rows[our_id] = {**named, "id": our_id, "cluster": cluster, "userName": user, "jobName": name}
    results = sorted(rows.values(), key=lambda one: one["key"])
    if by != "day":
        results.sort(key=lambda one: max(one["gpuHours"], one["allocatedGpuHours"] or 0), reverse=True)
    return {
        "results": results,
        "currency": settings.CURRENCY,
        "timeZone": settings.TIME_ZONE,
        "capturedUntil": times.iso(progress.captured_until()),
        "slurmReadUntil": times.iso(slurm.read_until()),
    }


def row(key: str, line: Line) -> Row:
    sums = line.amounts
    energy = figures.kilowatt_hours(sums.joules, sums.powered)
    figured: Figures = {
        "key": key,
        "jobs": line.jobs,
        "gpuHours": figures.hours(sums.gpu),
        "allocatedGpuHours": figures.hours(sums.allocated) if sums.allocations else None,
        "wastedGpuHours": figures.hours(sums.gpu - sums.busy) if sums.gpu else None,
        "idleGpuHours": figures.hours(sums.idle) if sums.measured else None,
        "energyKwh": energy,
        "avgUtilization": figures.percent(sums.busy, sums.gpu),
        "coveragePct": figures.coverage(sums.measured, sums.held, bool(sums.allocations)),
    }
    return {
        **figured,
        **shapes.costs(sums, energy),
        "unpricedGpuHours": shapes.unpriced_hours(sums),
        "unsizedDeviceHours": figures.hours(sums.unsized),
    }


class CapacityParams(params.RangeParams):
    format = serializers.ChoiceField(["json", "csv"], required=False)


class Bucket(TypedDict):
    start: str | None
    end: str | None
    busy: float
    unused: float
    unlabelled: float
    free: float
    unmeasured: float


class Capacity(TypedDict):
    total: Bucket
    results: list[Bucket]


class CapacityView(APIView):
    @described("getCapacity", CapacityParams, Capacity, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """Where all GPU-hours went, by default in the last day. For admins and viewers."""
        if not required_caller(request).sees_everything:
            raise Problem(403, "Capacity covers everyone's jobs, so it needs the role admin or viewer.")
        asked = CapacityParams.read(request.query_params)
        end = asked.get("end", time.time())
        found = capacity_shape(asked.get("start", max(end - times.DAY, 0)), end, asked.get("cluster"))
        if asked.get("format") == "csv":
            return csv_reply("capacity", list(Bucket.__annotations__), found["results"])
        return Response(found)


@one_state()
def capacity_shape(start: float, end: float, cluster: str | None) -> Capacity:
    end = max(min(end, lock.state().horizon // 60 * 60), start)
    edges = capacity.even_edges(start, end, MOST_BUCKETS)
    parts = capacity.breakdown(edges, cluster)

    def bucket(first: int, last: int) -> Any:
        hours = {name: figures.hours(float(seconds[first:last].sum())) for name, seconds in parts.items()}
        return {"start": times.iso(edges[first]), "end": times.iso(edges[last]), **hours}

    count = len(edges) - 1
    return {"total": bucket(0, count), "results": [bucket(index, index + 1) for index in range(count) if end > start]}
