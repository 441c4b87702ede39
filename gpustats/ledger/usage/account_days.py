"""What each account is billed on each day. One reading serves any number of periods and branches of the tree."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import cache
from typing import NamedTuple

from django.db.models import Q, Sum

from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import DayUsage, Job
from gpustats.ledger.usage import rollups
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.prices import PriceList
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
    if rolled_up := rollups.within(start, end):
        sources = [_from_jobs(names, start, rolled_up.start), _stored(names, rolled_up)]
        sources.append(_from_jobs(names, rolled_up.end, end))
    else:
        sources = [_from_jobs(names, start, end)]

    days_by_account: dict[str, dict[date, Billed]] = defaultdict(dict)
    for source in sources:
        for account, day, sums in source:
            if accounts is None or account in accounts:
                days = days_by_account[account]
                days[day] = add_up([days[day], sums]) if day in days else sums
    return dict(days_by_account)


def _stored(names: Collection[str] | None, period: rollups.Period) -> Iterator[AccountDay]:
    rows = DayUsage.objects.filter(by="account", start__gte=period.start, start__lt=period.end)
    if names is not None:
        rows = rows.filter(key__in=names)
    sums = {f"total_{name}": Sum(name) for name in Billed._fields}
    day_of = cache(times.day_of)
    for account, start, *values in rows.values_list("key", "start").annotate(**sums).iterator():
        yield AccountDay(account, day_of(start), Billed(*values))


def _from_jobs(names: Collection[str] | None, start: float, end: float) -> Iterator[AccountDay]:
    if start >= end:
        return
    jobs = Job.objects.all()
    if names is not None:
        jobs = jobs.filter(Q(account__in=names) | Q(run_count__gt=1))  # an earlier run may have another account
    day_of = cache(times.day_of)
    for entry in entries_between(jobs, times.day_edges(start, end), PriceList(), billable_only=True):
        sums = Billed(*(getattr(entry.amounts, name) for name in Billed._fields))
        yield AccountDay(entry.owner.account, day_of(entry.since), sums)
