"""How long GPU runs waited, as callers get it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from django.conf import settings
from rest_framework import serializers

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.fleet import waits
from gpustats.lib import times
from gpustats.reports import params


class WaitParams(params.RangeParams, params.FormatParams):
    by = serializers.ChoiceField(waits.KEYS, default="model")


class WaitRow(TypedDict):
    key: str
    jobs: int
    meanWaitHours: float | None
    medianWaitHours: float | None
    p90WaitHours: float | None
    jobsWithUnknownWait: int


class WaitList(TypedDict):
    results: list[WaitRow]
    timeZone: str


class WaitTable(NamedTuple):
    rows: list[WaitRow]
    total: WaitRow


def table(caller: Caller, start: float, end: float, by: str, cluster: str | None = None) -> WaitTable:
    """Returns the waits of the runs that the caller may see: months and sizes in order, else the busiest first."""
    by_key, total = waits.waits(scope_of(caller), start, end, by, cluster)
    rows = [_row(key, by_key[key]) for key in sorted(by_key)]
    if by == "size":
        rows.sort(key=lambda row: 0 if row["key"] == waits.SLICES else int(row["key"]))
    elif by != "month":
        rows.sort(key=lambda row: row["jobs"], reverse=True)
    return WaitTable(rows, _row("", total))


def wait_list(caller: Caller, asked: Mapping[str, Any]) -> WaitList:
    """Returns what `WaitParams` asked for."""
    start = asked.get("start", 0)
    end = asked.get("end", times.LATEST)
    return {
        "results": table(caller, start, end, asked["by"], asked.get("cluster")).rows,
        "timeZone": settings.TIME_ZONE,
    }


def _row(key: str, summary: waits.Summary) -> WaitRow:
    return {
        "key": key,
        "jobs": summary.runs,
        "meanWaitHours": _hours(summary.mean),
        "medianWaitHours": _hours(summary.median),
        "p90WaitHours": _hours(summary.p90),
        "jobsWithUnknownWait": summary.unknown_runs,
    }


def _hours(seconds: float | None) -> float | None:
    return None if seconds is None else figures.hours(seconds)
