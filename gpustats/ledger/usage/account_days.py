"""What each account is billed on each day. One reading serves any number of periods and branches of the tree."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import cache
from typing import NamedTuple

from django.db.models import Q, QuerySet, Sum

from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import DayUsage, Job
from gpustats.ledger.outdating import UNSTEADY
from gpustats.ledger.usage import rollups
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.prices import PriceList
from gpustats.ledger.usage.rollups import Period
from gpustats.ledger.usage.selection import REQUEUED
from gpustats.lib import times

MOST_NAMES_IN_SQL = 500  # with more, it is as quick to read every account


class Billed(NamedTuple):
    """The fields of `Amounts` that say what is billed."""

    billed: float = 0
    cost: float = 0
    priced: float = 0
    unpriced: float = 0
    unsized: float = 0


class AccountDay(NamedTuple):
    account: str
    day: date
    sums: Billed


def add_up(parts: Iterable[Billed]) -> Billed:
    values_by_field = zip(*parts, strict=True)
    return Billed(*map(sum, values_by_field))


@one_state()
def billed_by_day(accounts: Collection[str] | None, start: float, end: float) -> dict[str, dict[date, Billed]]:
    """Returns the days of these accounts, or of all. An account that used nothing is left out."""
    names = accounts if accounts is not None and len(accounts) <= MOST_NAMES_IN_SQL else None
    jobs = Job.objects.all()
    if names is not None:
        jobs = jobs.filter(Q(account__in=names) | REQUEUED)  # an earlier run may have another account
    prices = PriceList()
    periods = rollups.within(start, end, prices)
    sources = [_from_jobs(jobs, gap, prices) for gap in rollups.gaps(start, end, periods)]
    if periods:
        sources.append(_stored(names, periods, bool(prices)))
        sources += [_from_jobs(jobs.filter(UNSTEADY), period, prices) for period in periods]

    days_by_account: dict[str, dict[date, Billed]] = defaultdict(dict)
    for source in sources:
        for account, day, sums in source:
            if accounts is None or account in accounts:
                days = days_by_account[account]
                days[day] = add_up([days[day], sums]) if day in days else sums
    return dict(days_by_account)


def _stored(names: Collection[str] | None, periods: list[Period], has_prices: bool) -> Iterator[AccountDay]:
    rows = DayUsage.objects.filter(rollups.starts_in(periods), by="account")
    if names is not None:
        rows = rows.filter(key__in=names)
    sums = {f"total_{name}": Sum(name) for name in Billed._fields}
    day_of = cache(times.day_of)
    for account, start, *values in rows.values_list("key", "start").annotate(**sums).iterator():
        billed = Billed(*values)
        yield AccountDay(account, day_of(start), billed if has_prices else billed._replace(unpriced=0))


def _from_jobs(jobs: QuerySet[Job], period: Period, prices: PriceList) -> Iterator[AccountDay]:
    day_of = cache(times.day_of)
    for entry in entries_between(jobs, times.day_edges(*period), prices, billable_only=True):
        sums = Billed(*(getattr(entry.amounts, name) for name in Billed._fields))
        yield AccountDay(entry.owner.account, day_of(entry.since), sums)
