"""Times as people write them, and the site's calendar."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from django.conf import settings

DAY = 86_400
LATEST = 7_258_118_400  # the year 2200
UNITS = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


def zone() -> ZoneInfo:
    return ZoneInfo(settings.TIME_ZONE)


def parse(text: str, *, end: bool = False) -> float:
    """An ISO date or time, epoch seconds, `now`, or an age such as 7d. A date that ends a range includes that day."""
    text = text.strip()
    try:
        if text == "now":
            moment = time.time()
        elif re.fullmatch(r"[0-9]+[mhdw]", text):
            moment = time.time() - duration(text)
        elif re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
            moment = float(text)
        elif len(text) <= len("2026-01-01"):
            moment = midnight(date.fromisoformat(text) + timedelta(days=end))
        else:
            # In a URL, an offset's unescaped + arrives as a space.
            written = datetime.fromisoformat(re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", text).upper())
            moment = written.replace(tzinfo=written.tzinfo or zone()).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a time such as 2026-03-01, 2026-03-01T12:00:00Z or 7d") from None
    if not -DAY <= moment <= LATEST:
        raise ValueError(f"{text[:40]!r} is not between 1970 and 2200")
    return max(moment, 0)


def duration(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,6})([mhdw])", text.strip())
    if not found or not int(found[1]):
        raise ValueError(f"{text[:40]!r} is not a length of time such as 24h or 7d")
    return int(found[1]) * UNITS[found[2]]


def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone()).timestamp()


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, zone()).date()


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_edges(start: float, end: float) -> list[float]:
    """A range's ends, and every midnight between them."""
    first, last = day_of(start), day_of(end)
    midnights = (midnight(first + timedelta(days=count)) for count in range(1, (last - first).days + 1))
    return [start, *(moment for moment in midnights if moment < end), end]
