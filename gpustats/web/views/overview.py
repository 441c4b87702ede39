"""The whole cluster at a glance, for admins and viewers."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller, scope_of, visible_jobs
from gpustats.accounting import figures
from gpustats.accounting.findings.kinds import TITLES
from gpustats.ledger import job_search, lock, reviews
from gpustats.ledger.capacity import label_of
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.usage import totals
from gpustats.reports import capacity, live_nodes, params, usage
from gpustats.web import charts, ranges
from gpustats.web.pages import page
from gpustats.web.views import jobs

CAPACITY_LABELS = {
    "busy": "Busy",
    "unused": "Allocated but unused",
    "unlabelled": "Active with no job",
    "free": "Free",
    "unmeasured": "Unmeasured",
}
RANKING_ROWS = 6


class Ranked(NamedTuple):
    label: str
    job_filter: dict[str, str]  # that its link leads to
    hours: float


class CapacityPart(NamedTuple):
    name: str
    label: str
    hours: float
    percent: float | None


@page
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not settings.HISTORY_ENABLED:
        return redirect("nodes")
    if not caller.sees_everything:
        return redirect("jobs")
    asked = params.RangeParams.read(request.GET)
    period = ranges.chosen(request, asked, default="1d", offered=("15m", "1h", "6h", "1d", "7d", "30d"))
    cluster = asked.get("cluster")
    chosen = JobFilter(cluster=cluster, start=period.start, end=period.end)
    visible = visible_jobs(caller)
    jobs_in_range = chosen.apply(visible)
    accounts = usage.read_lines(caller, chosen, "account")
    most_wasteful = job_search.first(jobs_in_range.filter(gpu_seconds__gt=0), "-wastedGpuHours", RANKING_ROWS)
    horizon = lock.state().horizon
    context = {
        "range": period,
        "scope": period.query | {"cluster": cluster},
        "clusters": job_search.cluster_names(),
        "horizon": horizon,
        "lag": min(period.end, time.time()) - horizon,
        "total": usage.total(accounts),
        "gpus": live_nodes.cards_in_use(None if cluster is None else label_of(cluster)),
        "now": _jobs_now(visible, chosen),
        "in_range": totals.overview(scope_of(caller), chosen),
        "capacity": _capacity(period, cluster),
        "rankings": [
            {"title": "Recoverable by cause", "note": "whole jobs", "rows": _rank_causes(jobs_in_range)},
            {"title": "Recoverable by user", "note": "whole jobs", "rows": _rank_users(jobs_in_range)},
            {"title": "All waste by account", "note": "within the range", "rows": _rank_accounts(accounts)},
        ],
        **jobs.table(list(most_wasteful)),
    }
    return render(request, "overview.html", context)


def _jobs_now(visible: QuerySet[Job], chosen: JobFilter) -> dict[str, int]:
    """Counts the running and the waiting jobs, whatever range is shown."""
    open_jobs = replace(chosen, start=None, end=None).apply(visible).filter(job_search.OPEN)
    return open_jobs.aggregate(
        running=Count("id", filter=job_search.RUNNING),
        waiting=Count("id", filter=Q(state="PENDING")),
    )


def _rank_causes(jobs_in_range: QuerySet[Job]) -> list[Ranked]:
    causes = reviews.recoverable(jobs_in_range, "code")[:RANKING_ROWS]
    return [Ranked(TITLES[code], {"finding": code}, figures.hours(seconds)) for code, seconds in causes]


def _rank_users(jobs_in_range: QuerySet[Job]) -> list[Ranked]:
    users = reviews.recoverable(jobs_in_range, "job__user")[:RANKING_ROWS]
    return [Ranked(user, {"user": user or "-", "finding": "any"}, figures.hours(seconds)) for user, seconds in users]


def _rank_accounts(accounts: usage.Lines) -> list[Ranked]:
    ranking = []
    for row in usage.rows(accounts, "account"):
        if row["wastedGpuHours"]:
            ranking.append(Ranked(row["key"], {"account": row["key"] or "-"}, row["wastedGpuHours"]))
    ranking.sort(key=lambda ranked: ranked.hours, reverse=True)
    return ranking[:RANKING_ROWS]


def _capacity(period: ranges.Range, cluster: str | None) -> dict[str, Any] | None:
    """Returns the chart of where GPU time went, and its legend; None if no GPU was seen."""
    breakdown = capacity.read_breakdown(period.start, period.end, cluster)
    if not figures.hours(breakdown.total_seconds):
        return None
    series = []
    parts = []
    for name, label in CAPACITY_LABELS.items():
        series.append(charts.line(label, breakdown.mean_gpus(name), colour=name))
        parts.append(CapacityPart(name, label, breakdown.hours(name), breakdown.percent(name)))
    return {"chart": charts.chart("stack", "Where GPU time went", "GPUs", breakdown.edges, series), "parts": parts}
