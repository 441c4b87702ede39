import heapq
from dataclasses import fields, replace
from datetime import date
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller, scope_of, visible_jobs
from gpustats.accounting import figures
from gpustats.api import usage
from gpustats.ledger import job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.usage import totals as ledger_usage
from gpustats.lib import times
from gpustats.reports import params
from gpustats.reports.errors import Problem
from gpustats.web import charts, ranges
from gpustats.web.pages import history_page

GROUPS = {"account": "Account", "user": "User", "partition": "Partition", "model": "GPU model", "job": "Job"}
NARROWED_BY = [field.name for field in fields(job_search.JobFilter) if field.name not in ("start", "end")]
MOST_ROWS = 200


@history_page
@one_state()
def usage_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    asked = usage.UsageParams.read(request.GET)
    by, period = asked["by"], ranges.chosen(request, asked, "30d", "1d", "7d", "30d", "365d")
    if by not in GROUPS:
        raise Problem(400, f"by: It must be one of {', '.join(GROUPS)}.")
    chosen = replace(params.to_filter(asked), start=period.start, end=period.end)
    days = usage.usage_shape(caller, chosen, "day")
    rows, count = _rows(caller, chosen, by)
    narrowed = {name: request.GET[name] for name in NARROWED_BY if request.GET.get(name)}
    context = {
        "range": period,
        "groups": GROUPS,
        "by": by,
        "heading": GROUPS[by],
        "usage": days,
        "rows": rows,
        "left_out": count - len(rows),
        "has_cost": any(row["cost"] is not None or row["unpricedGpuHours"] for row in rows),
        "narrowed": narrowed,
        "scope": period.query | narrowed,
        "clusters": job_search.cluster_names() if caller.sees_everything else [],
        "trend": _trend(days["results"], period),
        "total": total(days["results"]),
    }
    return render(request, "usage.html", context)


def _rows(caller: Caller, chosen: job_search.JobFilter, by: str) -> tuple[list[Any], int]:
    """The largest rows, and how many there are in all."""
    if by != "job":
        rows = usage.usage_shape(caller, chosen, by)["results"]
        return rows[:MOST_ROWS], len(rows)
    # Only the jobs that are shown have their names looked up.
    lines = ledger_usage.usage(scope_of(caller), chosen, by)
    largest = heapq.nlargest(MOST_ROWS, lines, lambda key: max(lines[key].amounts.gpu, lines[key].amounts.allocated))
    jobs = visible_jobs(caller).in_bulk(largest)
    shown = [jobs[our_id] for our_id in largest if our_id in jobs]
    named = [{**usage.row(job.display_id, lines[job.id]), "id": job.id, "userName": job.user} for job in shown]
    return named, len(lines)


def total(rows: list[Any]) -> dict[str, float | None]:
    """Usage rows added up; what no row knows stays unknown."""
    names = ("gpuHours", "allocatedGpuHours", "wastedGpuHours", "cost", "wastedCost")
    known = {name: [row[name] for row in rows if row[name] is not None] for name in names}
    sums = {name: sum(values) if values else None for name, values in known.items()}
    hours = sums["gpuHours"] or 0
    return sums | {"avgUtilization": figures.percent(hours - (sums["wastedGpuHours"] or 0), hours)}


def _trend(rows: list[Any], period: ranges.Range) -> dict[str, str] | None:
    if not rows:
        return None
    first, last = (times.midnight(date.fromisoformat(row["key"])) for row in (rows[0], rows[-1]))
    # A short history is not stretched into a few huge bars.
    first = min(first, times.midnight(times.day_of(max(period.start, last - 29 * times.DAY))))
    edges = times.day_edges(first, times.midnight(times.day_of(last + 1.5 * times.DAY)))
    by_day = {row["key"]: row for row in rows}
    days = [by_day.get(times.day_of(edge).isoformat(), {}) for edge in edges[:-1]]
    measured, wasted, allocated = (
        [day.get(name) or 0 for day in days] for name in ("gpuHours", "wastedGpuHours", "allocatedGpuHours")
    )
    series = [
        charts.line("Busy", [hours - lost for hours, lost in zip(measured, wasted, strict=True)], "busy"),
        charts.line("Wasted", wasted, "unused"),
        charts.line(
            "Allocated but unmeasured", [max(a - m, 0) for a, m in zip(allocated, measured, strict=True)], "unmeasured"
        ),
    ]
    return charts.chart("stack", "By day", "GPU-hours", edges, series, bars=True)
