"""Times as people write them, and the site's calendar."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from django.conf import settings

DAY = 86_400
LATEST = 7_258_118_400  # the year 2200
SECONDS_BY_UNIT = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


def zone() -> ZoneInfo:
    return ZoneInfo(settings.TIME_ZONE)


def parse(text: str, *, end: bool = False) -> float:
    """Parses an ISO date or time, epoch seconds, `now`, or an age such as 7d. A date at an `end` includes that day."""
    text = text.strip()
    try:
        moment = _parse_any_form(text, end)
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a time such as 2026-03-01, 2026-03-01T12:00:00Z or 7d") from None
    if not -DAY <= moment <= LATEST:
        raise ValueError(f"{text[:40]!r} is not between 1970 and 2200")
    return max(moment, 0)


def _parse_any_form(text: str, end: bool) -> float:
    if text == "now":
        return time.time()
    if re.fullmatch(r"[0-9]+[mhdw]", text):
        return time.time() - duration(text)
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return float(text)
    if len(text) <= len("2026-01-01"):
        day = date.fromisoformat(text)
        return midnight(day + timedelta(days=1) if end else day)
    # In a URL, an offset's unescaped + arrives as a space.
    text = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", text)
    written = datetime.fromisoformat(text.upper())
    return written.replace(tzinfo=written.tzinfo or zone()).timestamp()


def duration(text: str) -> int:
    """Returns the seconds in a length of time such as 24h."""
    match = re.fullmatch(r"(?P<count>[0-9]{1,6})(?P<unit>[mhdw])", text.strip())
    if not match or int(match["count"]) == 0:
        raise ValueError(f"{text[:40]!r} is not a length of time such as 24h or 7d")
    return int(match["count"]) * SECONDS_BY_UNIT[match["unit"]]


def midnight(day: date, in_zone: tzinfo | None = None) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=in_zone or zone()).timestamp()


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, zone()).date()


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_edges(start: float, end: float) -> list[float]:
    """Returns a range's ends, and every midnight between them."""
    first_day = day_of(start)
    days = (day_of(end) - first_day).days
    midnights = [midnight(first_day + timedelta(days=count)) for count in range(1, days + 1)]
    return [start, *(moment for moment in midnights if moment < end), end]
