"""GPU time and cost by account, user or another key, under a chart of the days."""

from dataclasses import fields, replace
from datetime import date, timedelta

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.ledger import job_search
from gpustats.ledger.consistency import one_state
from gpustats.lib import times
from gpustats.reports import params, usage
from gpustats.reports.errors import Problem
from gpustats.web import charts, ranges
from gpustats.web.pages import history_page

GROUPS = {"account": "Account", "user": "User", "partition": "Partition", "model": "GPU model", "job": "Job"}
NARROWED_BY = [field.name for field in fields(job_search.JobFilter) if field.name not in ("start", "end")]
MOST_ROWS = 200
FEWEST_CHART_DAYS = 30  # where the range has them, so that a short history is not a few huge bars


@history_page
@one_state()
def usage_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    asked = params.UsageParams.read(request.GET)
    by = asked["by"]
    period = ranges.chosen(request, asked, default="30d", offered=("1d", "7d", "30d", "365d"))
    if by not in GROUPS:
        raise Problem(400, f"by: It must be one of {', '.join(GROUPS)}.")
    chosen = replace(params.to_filter(asked), start=period.start, end=period.end)
    day_lines = usage.read_lines(caller, chosen, "day")
    lines = usage.read_lines(caller, chosen, by)
    rows = usage.largest_rows(lines, by, MOST_ROWS)
    narrowed = {name: request.GET[name] for name in NARROWED_BY if request.GET.get(name)}
    context = {
        "range": period,
        "groups": GROUPS,
        "by": by,
        "heading": GROUPS[by],
        "usage": usage.shape_of_lines(day_lines, "day"),
        "rows": rows,
        "left_out": len(lines) - len(rows),
        "has_cost": any(row["cost"] is not None or row["unpricedGpuHours"] for row in rows),
        "narrowed": narrowed,
        "scope": period.query | narrowed,
        "clusters": job_search.cluster_names() if caller.sees_everything else [],
        "trend": _trend(usage.hours_by_day(day_lines), period),
        "total": usage.total(day_lines),
    }
    return render(request, "usage.html", context)


def _trend(hours_by_day: dict[date, usage.DayHours], period: ranges.Range) -> charts.Chart | None:
    """Returns a chart with a bar for each day, up to the last one that has any GPU time."""
    if not hours_by_day:
        return None
    last_day = max(hours_by_day)
    padded_start = max(times.day_of(period.start), last_day - timedelta(days=FEWEST_CHART_DAYS - 1))
    first_day = min(min(hours_by_day), padded_start)
    edges = times.day_edges(times.midnight(first_day), times.midnight(last_day + timedelta(days=1)))
    bars = [hours_by_day.get(times.day_of(midnight), usage.DayHours()) for midnight in edges[:-1]]
    series = [
        charts.line("Busy", [bar.busy for bar in bars], colour="busy"),
        charts.line("Wasted", [bar.wasted for bar in bars], colour="unused"),
        charts.line("Allocated but unmeasured", [bar.unmeasured for bar in bars], colour="unmeasured"),
    ]
    return charts.chart("stack", "By day", "GPU-hours", edges, series, bars=True)
