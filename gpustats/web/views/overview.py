import time
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.conf import settings
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting import figures
from gpustats.api import params, usage
from gpustats.ledger import bulk, capacity, queries
from gpustats.ledger.queries import JobFilter
from gpustats.web import charts, ranges
from gpustats.web.pages import page
from gpustats.web.views import jobs, nodes

PARTS = {
    "busy": "Busy",
    "unused": "Allocated but unused",
    "unlabelled": "Active with no job",
    "free": "Free",
    "unmeasured": "Unmeasured",
}
TOP = 6


@page
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not settings.HISTORY_ENABLED:
        return redirect("nodes")
    if not caller.sees_everything:
        return redirect("jobs")
    asked = params.RangeParams.read(request.GET)
    period, cluster = ranges.chosen(request, asked, "1d", "15m", "1h", "6h", "1d", "7d", "30d"), asked.get("cluster")
    chosen, visible = JobFilter(cluster=cluster, start=period.start, end=period.end), visible_jobs(caller)
    total, accounts, users = (usage.usage_shape(caller, chosen, by)["results"] for by in ("cluster", "account", "user"))
    in_range, now = chosen.apply(visible), replace(chosen, start=None, end=None).apply(visible).filter(closed_at=None)
    wasteful = queries.ordered(in_range.filter(gpu_seconds__gt=0), "-wastedGpuHours")[:TOP]
    hours, wasted = _sum(total, "gpuHours") or 0, _sum(total, "wastedGpuHours")
    context = {
        "range": period,
        "scope": period.query | {"cluster": cluster},
        "clusters": queries.cluster_names(),
        "horizon": (horizon := bulk.state().horizon),
        "lag": min(period.end, time.time()) - horizon,
        "utilization": figures.percent(hours - (wasted or 0), hours),
        "hours": hours,
        "wasted": wasted,
        "wasted_cost": _sum(total, "wastedCost"),
        "gpus": nodes.cards_in_use(None if cluster is None else capacity.label_of(cluster)),
        "now": now.aggregate(
            running=Count("id", filter=queries.RUNNING), waiting=Count("id", filter=Q(state="PENDING"))
        ),
        "in_range": queries.overview(in_range),
        "capacity": _capacity(period, cluster),
        "rankings": [("account", _ranked(accounts)), ("user", _ranked(users))],
        **jobs.table(list(wasteful)),
    }
    return render(request, "overview.html", context)


def _sum(rows: list[Any], name: str) -> float | None:
    known = [row[name] for row in rows if row[name] is not None]
    return sum(known) if known else None


def _ranked(rows: list[Any]) -> list[Any]:
    return sorted((row for row in rows if row["wastedGpuHours"]), key=lambda row: -row["wastedGpuHours"])[:TOP]


def _capacity(period: ranges.Range, cluster: str | None) -> dict[str, Any] | None:
    found: Any = usage.capacity_shape(period.start, period.end, cluster)
    whole = sum(found["total"][part] for part in PARTS)
    if not whole:
        return None
    buckets = found["results"]
    edges = [
        datetime.fromisoformat(text).timestamp() for text in (*(one["start"] for one in buckets), buckets[-1]["end"])
    ]
    lengths = [max(end - start, 1) / 3600 for start, end in pairwise(edges)]
    series = [
        charts.line(label, [one[part] / length for one, length in zip(buckets, lengths, strict=True)], part)
        for part, label in PARTS.items()
    ]
    return {
        "chart": charts.chart("stack", "Where GPU time went", "GPUs", edges, series),
        "parts": [
            (part, label, found["total"][part], 100 * found["total"][part] / whole) for part, label in PARTS.items()
        ],
    }
