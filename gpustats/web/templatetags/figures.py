"""Figures as text with their units. What is unknown is a dash, never a zero."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import template
from django.conf import settings
from django.urls import reverse

from gpustats.accounting.durations import in_words
from gpustats.ledger.reviews import UNMEASURED
from gpustats.lib import times

register = template.Library()
UNKNOWN = "–"


def _known(value: object) -> bool:
    return isinstance(value, int | float)


@register.filter
def percent(value: float | None) -> str:
    return f"{value:.1f}%" if _known(value) else UNKNOWN


@register.filter
def amount(value: float | None, unit: str = "") -> str:
    if value is None or not _known(value):
        return UNKNOWN
    decimals = 0 if isinstance(value, int) or value >= 1000 else 1 if value >= 10 or not value else 2
    return f"{value:,.{decimals}f}\xa0{unit}".rstrip()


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
    return UNKNOWN if seconds is None or not _known(seconds) else in_words(seconds)


@register.filter
def level(utilization: float | None) -> str:
    """The CSS class of a utilization's colour. charts.js has the same steps."""
    if utilization is None or not _known(utilization):
        return "level-none"
    return f"level-{sum(utilization >= step for step in (1, 30, 60, 85))}"


@register.filter
def sparkline(points: bytes) -> str:
    """An SVG path, 100 wide and 24 high, broken where nothing was measured."""
    width, path, pen = 100 / len(points), "", "M"
    for index, value in enumerate(points):
        if value != UNMEASURED:
            height = 23 - value * 0.22
            path += f"{pen}{index * width:.1f} {height:.1f}h{width:.1f}"
        pen = "M" if value == UNMEASURED else "L"
    return path


@register.filter
def some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} +{len(names) - 1}"


@register.simple_tag
def link(name: str, *queries: dict[str, Any], **query: Any) -> str:
    merged = {key: value for one in (*queries, query) for key, value in one.items() if value not in (None, "")}
    return f"{reverse(name)}?{urlencode(merged)}".rstrip("?")
