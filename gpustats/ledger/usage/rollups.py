"""Daily rollups: a cache of usage and overview sums that makes long ranges quick. This keeps them up to date.

A change to the ledger forgets the days that it touches, so any day may be missing. Readers take the periods that
`within` gives from `stored_sums`, and work out the rest from the jobs, all within `one_state`.
"""

import hashlib
import math
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from django.conf import settings
from django.db.models import Min, Q

from gpustats.ledger import bulk, job_search, lock, node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Day, DayUsage, Job, OwnerUsage
from gpustats.ledger.usage import day_rows
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times

DAY_SETTLED_AFTER_SECONDS = 3600  # by when a day's last hour has been settled
SHORTEST_DAY_SECONDS = 23 * 3600  # when clocks go forward
MOST_DAYS = 3700
MOST_PERIODS = 50  # in one query
RULES_VERSION = 5  # raise it when the same facts come to give other sums


class Period(NamedTuple):
    start: float
    end: float


class _Bases:
    """Hashes of what each day's sums depend on besides the jobs. A day that was built on another basis is not used."""

    def __init__(self, prices: PriceList) -> None:
        common = RULES_VERSION, settings.TIME_ZONE, node_models.model_keys().exporter_keys
        self._moments = [-math.inf]
        self._hashes = [_hash(common, [])]
        in_effect = {}
        for since, price in sorted(prices.prices, key=lambda dated: (dated[0], dated[1].id)):
            in_effect[price.subject] = f"{price.id} {price.subject} {since} {price.per_gpu_hour}"
            self._moments.append(since)
            self._hashes.append(_hash(common, sorted(in_effect.values())))

    def of_day(self, start: float) -> str:
        return self._hashes[bisect_right(self._moments, start) - 1]


def _hash(common: object, prices: list[str]) -> str:
    return hashlib.sha256("\n".join([repr(common), *prices]).encode()).hexdigest()[:16]


def _valid_days(start: float, end: float, bases: _Bases) -> list[tuple[float, float]]:
    days = Day.objects.filter(start__gte=start, end__lte=end).order_by("start").values_list("start", "end", "basis")
    return [(day_start, day_end) for day_start, day_end, basis in days if basis == bases.of_day(day_start)]


def within(start: float, end: float, prices: PriceList | None = None) -> list[Period]:
    """Returns the parts of a range that rollups cover, in order."""
    if end - start < SHORTEST_DAY_SECONDS:
        return []
    edges: list[float] = []
    for day_start, day_end in _valid_days(start, end, _Bases(PriceList() if prices is None else prices)):
        if edges and edges[-1] == day_start:
            edges[-1] = day_end
        else:
            edges += [day_start, day_end]
    periods = list(map(Period, edges[::2], edges[1::2]))
    periods.sort(key=lambda period: period.start - period.end)
    return sorted(periods[:MOST_PERIODS])


def gaps(start: float, end: float, periods: list[Period]) -> list[Period]:
    """Returns the parts of a range that its rolled-up periods leave."""
    starts = [start, *(period.end for period in periods)]
    ends = [*(period.start for period in periods), end]
    return [gap for gap in map(Period, starts, ends) if gap.start < gap.end]


def starts_in(periods: list[Period]) -> Q:
    """Matches the days of some periods, or their rows."""
    return Q(*(Q(start__gte=period.start, start__lt=period.end) for period in periods), _connector=Q.OR)


def forget_user(user: str) -> None:
    """Deletes every row that has a user's name, and the days that then lack rows. Needs the ledger's lock."""
    for rows in (DayUsage.objects.filter(by="user", key=user), OwnerUsage.objects.filter(user=user)):
        Day.objects.filter(start__in=rows.values_list("start", flat=True)).delete()
        rows.delete()
    Day.objects.filter(basis="").delete()  # its builder may have read the name already


def catch_up(budget: float = math.inf) -> None:
    """Builds the missing days, oldest first, for about `budget` seconds."""
    now = time.time()
    first_job_start = Job.objects.aggregate(first=Min("start"))["first"]
    if first_job_start is None:
        return
    start = times.midnight(times.day_of(max(first_job_start, now - MOST_DAYS * times.DAY)))
    end = times.midnight(times.day_of(now - DAY_SETTLED_AFTER_SECONDS))
    if start >= end:
        return

    _build_missing(list(pairwise(times.day_edges(start, end))), budget)


@contextmanager
def kept_up(budget: float) -> Iterator[None]:
    """Builds again the days that the work inside drops, for about `budget` seconds. Upkeep builds any that are left."""
    days = _built_days()
    yield
    _build_missing(days, budget)


def _built_days() -> list[tuple[float, float]]:
    return _valid_days(0, time.time(), _Bases(PriceList()))


def _build_missing(days: list[tuple[float, float]], budget: float) -> None:
    deadline = time.monotonic() + budget
    built = set(_built_days())
    for day in days:
        if day not in built:
            is_built = _build(*day)
            if not is_built or time.monotonic() > deadline:
                return


def _build(start: float, end: float) -> bool:
    """Builds one day, and returns whether it was stored.

    It reads without the lock. A write meanwhile deletes the claim, and the work is thrown away.
    """
    with lock.writing():
        Day.objects.filter(start__lt=end, end__gt=start).delete()
        claim = Day.objects.create(start=start, end=end)

    with bulk.no_garbage_collection(), one_state():
        prices = PriceList()
        basis = _Bases(prices).of_day(start)
        rows = day_rows.of_day(start, end, prices)
        ended_jobs = job_search.overview(Job.objects.filter(closed_at__gt=start, closed_at__lte=end))

    with lock.writing():
        if not Day.objects.filter(id=claim.id).update(basis=basis, ended_jobs=ended_jobs):
            return False
        of_day = Q(by__in=day_rows.ROLLED_UP, start__gte=start, start__lt=end)
        DayUsage.objects.filter(of_day).delete()
        OwnerUsage.objects.filter(of_day).delete()
        bulk.write(DayUsage._meta.db_table, day_rows.CLUSTER_COLUMNS, rows.of_clusters)
        bulk.write(OwnerUsage._meta.db_table, day_rows.OWNER_COLUMNS, rows.of_owners)
    return True
