"""The time range that a page shows, from its URL."""

import time
from collections.abc import Sequence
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


def chosen(request: HttpRequest, asked: dict[str, Any], default: str, offered: Sequence[str]) -> Range:
    """Returns the range from `from` and `to` if either is given, and otherwise the preset in `range`."""
    presets = {name: PRESETS[name] for name in offered}
    now = time.time()
    if "start" in asked or "end" in asked:
        end = asked.get("end", now)
        start = asked.get("start", max(end - times.duration(default), 0))
        query = {
            "from": request.GET.get("from") or str(times.iso(start)),
            "to": request.GET.get("to") or str(times.iso(end)),
        }
        return Range(start=start, end=max(start, end), preset="", presets=presets, query=query)

    preset = request.GET.get("range") or default
    if preset not in presets:
        raise Problem(400, f"range: It must be one of {', '.join(presets)}.")
    start = _preset_start(preset, now)
    return Range(start=start, end=now, preset=preset, presets=presets, query={"from": str(times.iso(start))})


def _preset_start(preset: str, now: float) -> float:
    seconds = times.duration(preset)
    start = now - seconds
    if seconds > times.DAY:
        return times.midnight(times.day_of(start + times.DAY))  # whole days, today being the last
    return start - start % 60
