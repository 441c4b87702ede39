"""The whole cluster at a glance, for admins and viewers."""

from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller, scope_of, visible_jobs
from gpustats.accounting import figures
from gpustats.accounting.findings.kinds import TITLES
from gpustats.ledger import job_search, reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.supply.nodes import label_of
from gpustats.ledger.usage import totals
from gpustats.reports import capacity, node_states, params, usage
from gpustats.reports.waiting import still_reported_since
from gpustats.web import charts, inputs, ranges
from gpustats.web.pages import page
from gpustats.web.range_form import RangeForm
from gpustats.web.templatetags.figures import link
from gpustats.web.views import jobs

CAPACITY_LABELS = {
    "busy": "Busy",
    "unused": "Allocated but unused",
    "unlabelled": "Active with no job",
    "free": "Free",
    "unmeasured": "Unmeasured",
}
PRESETS = ("15m", "1h", "6h", "1d", "today", "7d", "30d", "this-month", "last-month")
RANKING_ROWS = 6
ANY_FINDING = ("any",)


class Ranked(NamedTuple):
    label: str
    url: str  # of the rows that add up to it
    hours: float


class JobsNow(NamedTuple):
    running: int
    waiting: int
    waiting_url: str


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
        return redirect("home")
    typed_in = inputs.read(request, params.RangeParams, also_known=("range",))
    form = RangeForm(typed_in, default="1d", offered=PRESETS)
    context = {"inputs": typed_in, "form": form, "clusters": job_search.cluster_names()}
    if not form.errors:
        context |= _figures(caller, form.range, typed_in.asked.get("cluster"))
    return render(request, "overview.html", context, status=typed_in.status)


def _figures(caller: Caller, period: ranges.Range, cluster: str | None) -> dict[str, Any]:
    chosen = JobFilter(cluster=cluster, start=period.start, end=period.end)
    visible = visible_jobs(caller)
    jobs_in_range = chosen.apply(visible)
    accounts = usage.read_lines(caller, chosen, "account")
    scope = {**period.query, "cluster": cluster}
    return {
        "scope": scope,
        "total": usage.total(accounts),
        "gpus": node_states.count_cards(node_states.all_nodes(None if cluster is None else label_of(cluster)).nodes),
        "now": _jobs_now(visible, cluster),
        "in_range": totals.overview(scope_of(caller), chosen),
        "capacity": _capacity(period, cluster),
        "rankings": [
            {"title": "Recoverable by cause", "note": "whole jobs", "rows": _rank_causes(jobs_in_range, scope)},
            {"title": "Recoverable by user", "note": "whole jobs", "rows": _rank_users(jobs_in_range, scope)},
            {"title": "All waste by account", "note": "within the range", "rows": _rank_accounts(accounts, scope)},
        ],
        **jobs.table(_most_recoverable(jobs_in_range), findings=ANY_FINDING),
    }


def _jobs_now(visible: QuerySet[Job], cluster: str | None) -> JobsNow:
    """Counts the running and the waiting jobs, whatever range is shown."""
    running = JobFilter(cluster=cluster, running=True)
    reported_since = still_reported_since()
    waiting = JobFilter(cluster=cluster, state="PENDING", start=reported_since)
    return JobsNow(
        running=running.apply(visible).count(),
        waiting=waiting.apply(visible).count(),
        waiting_url=link("jobs", {"from": ranges.write_start(reported_since)}, state="PENDING", cluster=cluster),
    )


def _most_recoverable(jobs_in_range: QuerySet[Job]) -> list[Job]:
    """Returns the jobs whose findings could recover the most. A large job wastes much even when it is healthy."""
    with_savings = job_search.findings_with(ANY_FINDING).filter(job__in=jobs_in_range, gpu_seconds__gt=0)
    ranked = with_savings.values("job_id").annotate(seconds=Sum("gpu_seconds")).order_by("-seconds", "-job_id")
    our_ids = [row["job_id"] for row in ranked[:RANKING_ROWS]]
    return sorted(Job.objects.filter(id__in=our_ids), key=lambda job: our_ids.index(job.id))


def _rank_causes(jobs_in_range: QuerySet[Job], scope: dict[str, Any]) -> list[Ranked]:
    ranking = []
    for code, seconds in reviews.recoverable(jobs_in_range, "code")[:RANKING_ROWS]:
        url = link("jobs", scope, finding=code)
        ranking.append(Ranked(TITLES[code], url, figures.hours(seconds)))
    return ranking


def _rank_users(jobs_in_range: QuerySet[Job], scope: dict[str, Any]) -> list[Ranked]:
    ranking = []
    for user, seconds in reviews.recoverable(jobs_in_range, "job__user")[:RANKING_ROWS]:
        url = link("jobs", scope, user=user or "-", finding="any")
        ranking.append(Ranked(user, url, figures.hours(seconds)))
    return ranking


def _rank_accounts(accounts: usage.Lines, scope: dict[str, Any]) -> list[Ranked]:
    ranking = []
    for row in usage.rows(accounts, "account"):
        if row["wastedGpuHours"]:
            # Not the list of jobs, whose figures include the time outside the range.
            url = link("usage", scope, account=row["key"] or "-", by="job")
            ranking.append(Ranked(row["key"], url, row["wastedGpuHours"]))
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
