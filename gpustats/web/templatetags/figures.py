"""Figures as text with their units. What is unknown is a dash, never a zero."""

from datetime import datetime
from typing import Any, TypeGuard
from urllib.parse import urlencode

from django import template
from django.conf import settings
from django.urls import reverse

from gpustats.accounting.durations import in_words
from gpustats.accounting.levels import LEVELS
from gpustats.ledger.reviews import UNMEASURED
from gpustats.lib import times

register = template.Library()
UNKNOWN = "–"


def _known(value: object) -> TypeGuard[float]:
    """Returns whether it is a number. A template gives "" for a variable that is missing."""
    return isinstance(value, int | float)


@register.filter
def percent(value: float | None) -> str:
    return f"{value:.1f}%" if _known(value) else UNKNOWN


@register.filter
def amount(value: float | None, unit: str = "") -> str:
    if not _known(value):
        return UNKNOWN
    return f"{value:,.{_decimals(value)}f}\xa0{unit}".rstrip()


def _decimals(value: float) -> int:
    if isinstance(value, int) or value >= 1000:
        return 0
    if value >= 10 or value == 0:
        return 1
    return 2


@register.filter
def gibibytes(count: int) -> str:
    return amount(count / 2**30, "GiB")


@register.filter
def money(value: float | None) -> str:
    return f"{value:,.2f}\xa0{settings.CURRENCY}" if _known(value) else UNKNOWN


@register.filter
def when(value: str | float | None) -> str:
    if not value:
        return UNKNOWN
    moment = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value
    return datetime.fromtimestamp(moment, times.zone()).strftime("%Y-%m-%d %H:%M")


@register.filter
def duration(seconds: float | None) -> str:
    return in_words(seconds) if _known(seconds) else UNKNOWN


@register.filter
def level(utilization: float | None) -> str:
    """Returns the CSS class of a utilization's colour."""
    if not _known(utilization):
        return "level-none"
    steps_reached = sum(utilization >= step for step in LEVELS)
    return f"level-{steps_reached}"


@register.filter
def sparkline(points: bytes) -> str:
    """Returns an SVG path, 100 wide and 24 high, broken where nothing was measured."""
    width = 100 / len(points)
    path = ""
    command = "M"  # M moves to a point, and L draws a line to it
    for index, utilization in enumerate(points):
        if utilization == UNMEASURED:
            command = "M"
            continue
        y = 23 - utilization * 0.22
        path += f"{command}{index * width:.1f} {y:.1f}h{width:.1f}"
        command = "L"
    return path


@register.filter
def some(names: list[str]) -> str:
    """Returns up to two names, or the first and how many more there are."""
    if len(names) <= 2:
        return ", ".join(names)
    return f"{names[0]} +{len(names) - 1}"


@register.simple_tag
def link(name: str, *queries: dict[str, Any], **last_query: Any) -> str:
    """Returns a named URL with the queries merged. Later values win, empty ones are left out, and lists repeat."""
    merged = {}
    for query in (*queries, last_query):
        for key, value in query.items():
            if value not in (None, ""):
                merged[key] = value
    return f"{reverse(name)}?{urlencode(merged, doseq=True)}".rstrip("?")
