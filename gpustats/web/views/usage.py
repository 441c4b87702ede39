from dataclasses import replace
from datetime import date
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats import times
from gpustats.access.callers import Caller
from gpustats.api import params, usage
from gpustats.api.errors import Problem
from gpustats.ledger import queries
from gpustats.web import charts, ranges
from gpustats.web.pages import history_page

GROUPS = {"account": "Account", "user": "User", "partition": "Partition", "model": "GPU model", "job": "Job"}
NARROWED_BY = ("account", "user", "partition", "model", "cluster")
MOST_ROWS = 200


@history_page
def usage_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    asked = usage.UsageParams.read(request.GET)
    by, period = asked["by"], ranges.chosen(request, asked, "30d", "1d", "7d", "30d", "365d")
    if by not in GROUPS:
        raise Problem(400, f"by: It must be one of {', '.join(GROUPS)}.")
    chosen = replace(params.to_filter(asked), start=period.start, end=period.end)
    found = usage.usage_shape(caller, chosen, by)
    narrowed = {name: request.GET[name] for name in NARROWED_BY if request.GET.get(name)}
    rows: list[Any] = found["results"]
    context = {
        "range": period,
        "groups": GROUPS,
        "by": by,
        "heading": GROUPS[by],
        "usage": found,
        "rows": rows[:MOST_ROWS],
        "left_out": max(len(rows) - MOST_ROWS, 0),
        "has_cost": any(row["cost"] is not None for row in rows),
        "narrowed": narrowed,
        "scope": period.query | narrowed,
        "clusters": queries.cluster_names() if caller.sees_everything else [],
        "trend": _trend(usage.usage_shape(caller, chosen, "day")["results"]),
    }
    return render(request, "usage.html", context)


def _trend(rows: list[Any]) -> dict[str, str] | None:
    if not rows:
        return None
    first, last = (times.midnight(date.fromisoformat(row["key"])) for row in (rows[0], rows[-1]))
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
