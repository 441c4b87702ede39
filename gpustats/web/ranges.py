"""The time range that a page shows, from its URL."""

import time
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from gpustats.lib import times
from gpustats.reports.errors import Problem

PRESETS = {"15m": "15 min", "1h": "1 hour", "6h": "6 hours", "1d": "Day", "7d": "Week", "30d": "Month", "365d": "Year"}


@dataclass(frozen=True)
class Range:
    start: float
    end: float
    preset: str  # "" for chosen dates
    presets: dict[str, str]
    query: dict[str, str]  # asks the API, or another page, for the same range


def chosen(request: HttpRequest, asked: dict[str, Any], default: str, *offered: str) -> Range:
    presets, now = {name: PRESETS[name] for name in offered}, time.time()
    if "start" in asked or "end" in asked:
        end = asked.get("end", now)
        start = asked.get("start", max(end - times.duration(default), 0))
        query = {
            name: request.GET.get(name) or str(times.iso(moment)) for name, moment in (("from", start), ("to", end))
        }
        return Range(start, max(start, end), "", presets, query)
    preset = request.GET.get("range") or default
    if preset not in presets:
        raise Problem(400, f"range: It must be one of {', '.join(presets)}.")
    start = now - times.duration(preset)
    if now - start > times.DAY:
        start = times.midnight(times.day_of(start + times.DAY))  # whole days, today being the last
    else:
        start -= start % 60
    return Range(start, now, preset, presets, {"from": str(times.iso(start))})
