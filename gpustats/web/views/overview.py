import time
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.conf import settings
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller, scope_of, visible_jobs
from gpustats.accounting import figures
from gpustats.accounting.findings.kinds import TITLES
from gpustats.api import usage
from gpustats.ledger import capacity, job_search, lock, reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.usage.totals import overview as overview_sums
from gpustats.reports import params
from gpustats.web import charts, ranges
from gpustats.web.pages import page
from gpustats.web.views import jobs, nodes
from gpustats.web.views.usage import total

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
    accounts = usage.usage_shape(caller, chosen, "account")["results"]
    in_range, now = chosen.apply(visible), replace(chosen, start=None, end=None).apply(visible).filter(closed_at=None)
    wasteful = job_search.first(in_range.filter(gpu_seconds__gt=0), "-wastedGpuHours", TOP)
    sums, horizon = total(accounts), lock.state().horizon
    context = {
        "range": period,
        "scope": period.query | {"cluster": cluster},
        "clusters": job_search.cluster_names(),
        "horizon": horizon,
        "lag": min(period.end, time.time()) - horizon,
        "utilization": sums["avgUtilization"],
        "hours": sums["gpuHours"] or 0,
        "wasted": sums["wastedGpuHours"],
        "wasted_cost": sums["wastedCost"],
        "gpus": nodes.cards_in_use(None if cluster is None else capacity.label_of(cluster)),
        "now": now.aggregate(
            running=Count("id", filter=job_search.RUNNING), waiting=Count("id", filter=Q(state="PENDING"))
        ),
        "in_range": overview_sums(scope_of(caller), chosen),
        "capacity": _capacity(period, cluster),
        "rankings": _rankings(in_range, accounts),
        **jobs.table(list(wasteful)),
    }
    return render(request, "overview.html", context)


def _rankings(in_range: QuerySet[Job], accounts: list[Any]) -> list[dict[str, Any]]:
    """Each row is a label, the job filter that it links to, and GPU-hours."""
    causes, users = (reviews.recoverable(in_range, by)[:TOP] for by in ("code", "job__user"))
    wasted = sorted((row for row in accounts if row["wastedGpuHours"]), key=lambda row: -row["wastedGpuHours"])[:TOP]
    by_cause = [(TITLES[code], {"finding": code}, figures.hours(seconds)) for code, seconds in causes]
    by_user = [(user, {"user": user or "-", "finding": "any"}, figures.hours(seconds)) for user, seconds in users]
    by_account = [(row["key"], {"account": row["key"] or "-"}, row["wastedGpuHours"]) for row in wasted]
    return [
        {"title": "Recoverable by cause", "note": "whole jobs", "rows": by_cause},
        {"title": "Recoverable by user", "note": "whole jobs", "rows": by_user},
        {"title": "All waste by account", "note": "within the range", "rows": by_account},
    ]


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
