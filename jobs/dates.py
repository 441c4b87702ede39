"""Reads the times in a text file, as sacct writes them and as spreadsheets save them."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

from jobs import values

EPOCH_SECONDS = re.compile(r"(\d{9,10})(?:[.,]\d+)?")
CLOCK = re.compile(
    r"(?<![\d:])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AP]\.?M\.?)?(?:\s*(?:Z|UTC|GMT)\b)?(?:\s*[-+]\d\d(?::?\d\d)?$)?",
    re.I,
)
YEAR_LAST = re.compile(r"(?<![-/.\d])(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(\d{4}|\d\d)\b")
DAY_NUMBER = re.compile(r"[34567]\d{4}(?:[.,]\d+)?")
MAX_TIME_CHARACTERS = 60
LOCAL_EPOCH = datetime.fromisoformat("1970-01-01")
SECOND = timedelta(seconds=1)
DEFAULT_DATES = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
# Slurm's zero and NO_VAL, printed as dates in any time zone.
UNSET_DAYS = frozenset({date(1969, 12, 31), date(1970, 1, 1), date(2106, 2, 6), date(2106, 2, 7)})


class Order(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


class AmbiguousDate(ValueError):
    """The day and the month could be either way round."""


class Moment(NamedTuple):
    seconds: int  # since the epoch
    utc_offset: int | None  # assumed, if the text had none


@dataclass
class Calendar:
    """How one file's times are read."""

    zone: tzinfo
    order: Order | None = None

    def moments(self, value: str) -> list[Moment]:
        """Returns what the value can mean: nothing if it is unset, and two moments when clocks go back."""
        if value.lower() in values.NOTHING or value == "0":
            return []
        if epoch := EPOCH_SECONDS.fullmatch(value):
            seconds = int(epoch[1])
            return [] if seconds in values.UNSET_NUMBERS else [Moment(seconds, None)]

        written = self._datetime(value)
        if not 1971 <= written.year < 2100:
            if written.date() in UNSET_DAYS:
                return []
            raise ValueError(f"{value!r} is in the year {written.year}, which is impossible for a Slurm job")
        if written.tzinfo:
            return [Moment(int(written.timestamp()), None)]
        # In the hour that a change of clocks repeats or skips, `fold` chooses the offset before or after it.
        offset_before = self.zone.utcoffset(written)
        offset_after = self.zone.utcoffset(written.replace(fold=1))
        if offset_before == offset_after:
            return [_local_moment(written, offset_before)]
        return sorted([_local_moment(written, offset_before), _local_moment(written, offset_after)])

    def _datetime(self, value: str) -> datetime:
        try:
            if len(value) == 19 and value[10] in "T " and value[4] == "-":  # as sacct writes it
                return datetime.fromisoformat(value)
            if len(value) <= MAX_TIME_CHARACTERS and (clock := CLOCK.search(value)):
                # Apart, the two repeat often enough to be cached, and dateutil is slow.
                day = f"{value[: clock.start()].rstrip('T-, ')} {value[clock.end() :]}".strip()
                return datetime.combine(_day(day, self.order), _clock(clock[0]))
        except AmbiguousDate:
            raise AmbiguousDate(
                f"{value!r} can have the day or the month first, and no date in the file says which; "
                "give --date-order dmy or mdy"
            ) from None
        except (ValueError, OverflowError):
            pass
        if DAY_NUMBER.fullmatch(value):
            raise ValueError(f"{value[:40]!r} is a spreadsheet's day number; format that column as a date and time")
        raise ValueError(f"{value[:40]!r} is not a time such as 2026-03-01T12:00:00 or epoch seconds")


def needs_order(value: str) -> bool:
    """Whether the value starts with a day and a month as numbers, in either order."""
    return bool(YEAR_LAST.match(value))


def order_shown(value: str) -> Order | None:
    """Returns the only order in which the value is a date, if there is just one."""
    if not (numbers := YEAR_LAST.match(value)):
        return None
    first = int(numbers["first"])
    second = int(numbers["second"])
    if 1 <= second <= 12 < first <= 31:
        return Order.DAY_FIRST
    if 1 <= first <= 12 < second <= 31:
        return Order.MONTH_FIRST
    return None


def _local_moment(local: datetime, utc_offset: timedelta | None) -> Moment:
    assert utc_offset is not None
    return Moment((local - utc_offset - LOCAL_EPOCH) // SECOND, utc_offset // SECOND)


@lru_cache(maxsize=4096)
def _day(text: str, order: Order | None) -> date:
    numbers = YEAR_LAST.search(text)
    is_day_first = numbers is not None and _is_day_first(numbers, order)
    # dateutil takes whatever the text lacks from the default, so two defaults show a missing year or day.
    days = {parser.parse(text, dayfirst=is_day_first, default=default).date() for default in DEFAULT_DATES}
    if len(days) > 1:
        raise ValueError("not a whole date")
    return days.pop()


def _is_day_first(numbers: re.Match[str], order: Order | None) -> bool:
    """Whether a match of YEAR_LAST has the day first. Raises ValueError if that is unclear, or it is no date."""
    first = int(numbers["first"])
    second = int(numbers["second"])
    order = order or order_shown(numbers[0])
    if order is None and numbers["mark"] == ".":  # no country that writes dots puts the month first
        order = Order.DAY_FIRST
    if order is None and first != second:
        raise AmbiguousDate
    month = second if order == Order.DAY_FIRST else first
    if month > 12 or first > 31:
        raise ValueError("no such month or day")  # dateutil would try another order
    return order == Order.DAY_FIRST


@lru_cache(maxsize=86_400)
def _clock(text: str) -> time:
    # To dateutil, as to POSIX, UTC+1 is an hour behind UTC. People mean an hour ahead.
    return parser.parse(re.sub(r"(UTC|GMT)\s*(?=[-+])", "", text.upper())).timetz()
