"""Months, written as 2026-03, and the instants between which each is billed."""

import re
import time
from datetime import date, timedelta
from typing import NamedTuple

from django.conf import settings
from django.db.models import Max, Min, QuerySet

from gpustats.billing.models import Adjustment, Statement
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.lib.errors import UserError

MONTH = re.compile(r"(19[7-9][0-9]|2[01][0-9][0-9])-(0[1-9]|1[0-2])")


class Period(NamedTuple):
    month: str
    start: float
    end: float
    zone: str


def parse(text: str) -> str:
    """Returns the month, if the text is one."""
    if not MONTH.fullmatch(text):
        raise UserError(f"{text[:40]!r} is not a month", "write it like 2026-03")
    return text


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def after(month: str) -> str:
    return f"{first_day(month) + timedelta(days=31):%Y-%m}"


def of_moment(moment: float) -> str:
    return f"{times.day_of(moment):%Y-%m}"


def closed_from() -> float | None:
    """Returns the start of the first closed month, if any is closed."""
    start: float | None = Statement.objects.aggregate(start=Min("start"))["start"]
    return start


def closed_until() -> float | None:
    """Returns the end of the last closed month, if any is closed."""
    end: float | None = Statement.objects.aggregate(end=Max("end"))["end"]
    return end


class Calendar:
    """The closed months, read once, and the open ones around them."""

    def __init__(self) -> None:
        statements = Statement.objects.defer("versions").order_by("month")
        self.closed = {statement.month: statement for statement in statements}
        self.last = self.closed[max(self.closed)] if self.closed else None

    def period(self, month: str) -> Period:
        """Returns a month's period. An open month meets its closed neighbour, whatever zone that was closed in."""
        if statement := self.closed.get(month):
            return Period(month, statement.start, statement.end, statement.zone)
        start = times.midnight(first_day(month))
        end = times.midnight(first_day(after(month)))
        if self.last and after(self.last.month) == month:
            start = self.last.end
        if following := self.closed.get(after(month)):
            end = following.start
        return Period(month, start, end, settings.TIME_ZONE)

    def currency(self, month: str) -> str:
        return self.closed[month].currency if month in self.closed else settings.CURRENCY

    def is_next(self, month: str) -> bool:
        """Returns whether it is a month's turn to be closed. While none is closed, any may be the first."""
        return self.last is None or after(self.last.month) == month

    def next_in_words(self) -> str:
        """Returns the statement that an adjustment would go on."""
        return f"the statement for {after(self.last.month) if self.last else 'the first month to be closed'}"

    def pending_adjustments(self) -> QuerySet[Adjustment]:
        """Returns the adjustments that are on no closed statement yet, oldest first."""
        last_billed_id = self.last.last_adjustment_id if self.last else 0
        return Adjustment.objects.filter(id__gt=last_billed_id).order_by("id")

    def between(self, start: float, end: float) -> list[Period]:
        """Returns the periods that a stretch of time touches."""
        periods = []
        month = of_moment(max(start - 2 * times.DAY, times.DAY))  # zones differ by less than two days
        while (period := self.period(month)).start <= end:
            if period.end > start:
                periods.append(period)
            month = after(month)
        return periods

    def months(self) -> list[str]:
        """Returns the months from the first closed one, or else from the first job's, up to the present one."""
        now = time.time()
        if self.last:
            start = self.closed[min(self.closed)].start
            return [period.month for period in self.between(start, max(now, self.last.end))]
        first_start = Job.objects.filter(start__gt=0).aggregate(first=Min("start"))["first"]
        return [period.month for period in self.between(first_start, now)] if first_start else []
