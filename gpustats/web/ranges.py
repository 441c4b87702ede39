"""The time range that a page shows: its presets, and how it is written for people and in links."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gpustats.lib import times

PRESETS = {
    "15m": "15 min",
    "1h": "1 hour",
    "6h": "6 hours",
    "1d": "24 hours",
    "today": "Today",
    "7d": "7 days",
    "30d": "30 days",
    "365d": "365 days",
    "this-month": "This month",
    "last-month": "Last month",
}
MINUTE_SECONDS = 60
ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Range:
    start: float
    end: float  # the first moment that is outside

    @property
    def query(self) -> dict[str, str]:
        """Asks the API, or another page, for exactly this range."""
        return {"from": write_start(self.start), "to": write_end(self.end)}

    @property
    def dates(self) -> str:
        """The range as people read it: whole days as dates, with the last included, and any other with times."""
        if not (_is_midnight(self.start) and _is_midnight(self.end)):
            return f"{_write_time(self.start)} to {_write_time(self.end)}"
        first_day = write_start(self.start)
        last_day = write_end(self.end)
        return first_day if first_day == last_day else f"{first_day} to {last_day}"


def of_preset(preset: str, now: float) -> Range:
    """Returns the minutes up to now, or whole days of the site's calendar."""
    today = times.day_of(now)
    first_of_month = today.replace(day=1)
    last_day = today
    if preset == "today":
        first_day = today
    elif preset == "this-month":
        first_day = first_of_month
    elif preset == "last-month":
        last_day = first_of_month - ONE_DAY
        first_day = last_day.replace(day=1)
    elif times.duration(preset) > times.DAY:
        days = times.duration(preset) // times.DAY
        first_day = today - timedelta(days=days - 1)
    else:
        end = now - now % MINUTE_SECONDS
        return Range(start=end - times.duration(preset), end=end)
    return Range(start=times.midnight(first_day), end=times.midnight(last_day + ONE_DAY))


def of_dates(asked: Mapping[str, Any], default_length: str, now: float) -> Range:
    """Returns the range from `from` to `to`, in whole seconds. One may be missing. Raises ValueError if it is empty."""
    next_minute = now - now % MINUTE_SECONDS + MINUTE_SECONDS
    end = int(asked.get("end", next_minute))
    start = int(asked.get("start", max(end - times.duration(default_length), 0)))
    if start >= end:
        raise ValueError("It must be before To" if "end" in asked else "It is in the future")
    return Range(start=start, end=end)


def write_start(moment: float) -> str:
    """Returns the shortest `from` that `times.parse` reads as this moment."""
    return times.day_of(moment).isoformat() if _is_midnight(moment) else _write_time(moment)


def write_end(moment: float) -> str:
    """As `write_start`, for `to`, whose date includes that day."""
    return times.day_of(moment - 1).isoformat() if _is_midnight(moment) else _write_time(moment)


def _is_midnight(moment: float) -> bool:
    return times.midnight(times.day_of(moment)) == moment


def _write_time(moment: float) -> str:
    """Returns the time on the site's clocks. One that they show twice, as they go back, gets its offset."""
    local = datetime.fromtimestamp(moment, times.zone())
    is_shown_twice = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    written = local if is_shown_twice else local.replace(tzinfo=None)
    return written.isoformat(" ", "seconds" if local.second else "minutes")
