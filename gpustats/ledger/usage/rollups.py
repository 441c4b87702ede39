"""Daily rollups: a cache of usage and overview sums that makes long ranges quick.

Days are built oldest first, and a change to the ledger forgets every day from then on. So the days that exist are
an unbroken series, and queries work out whatever lies before and after it. Read them within `one_state`.
"""

import hashlib
import math
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Max, Min, Q, QuerySet, Sum

from gpustats.ledger import bulk, job_search, lock, node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Day, DayUsage, Job, Price
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.entries import Entry, entries_between
from gpustats.ledger.usage.grouping import KEYS, KeyFunction, Line, key_function
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times

ROLLED_UP = [by for by in KEYS if by != "job"]
DAY_SETTLED_AFTER_SECONDS = 3600  # by when a day's last hour has been settled
SHORTEST_DAY_SECONDS = 23 * 3600  # when clocks go forward
MOST_DAYS = 3700
RULES_VERSION = 5  # raise it when the same facts come to give other sums
NO_PREVIOUS_DAY = -1

# Says that a job has time in a line: (by, key, job id), such as ("account", "physics", 7).
# A plain tuple, as each entry makes eight.
Membership = tuple[str, Any, int]


class Period(NamedTuple):
    start: float
    end: float


def _basis() -> str:
    """Returns a hash of what the sums depend on besides the jobs. Days built on another basis are not used."""
    prices = list(Price.objects.order_by("id").values_list())
    models = node_models.model_keys().exporter_keys
    return hashlib.sha256(repr((RULES_VERSION, settings.TIME_ZONE, prices, models)).encode()).hexdigest()[:16]


def _built_days(start: float, end: float) -> QuerySet[Day]:
    return Day.objects.filter(start__gte=start, end__lte=end).exclude(basis="")


def within(start: float, end: float) -> Period | None:
    """Returns the part of a range that rollups cover, if any."""
    if end - start < SHORTEST_DAY_SECONDS:
        return None
    days = _built_days(start, end).aggregate(first=Min("start"), last=Max("end"), built_on=Max("basis"))
    if not days["built_on"] or days["built_on"] != _basis():
        return None
    return Period(days["first"], days["last"])


def usage(by: str, period: Period) -> dict[Any, Line]:
    """Returns the stored lines of a period that `within` gave."""
    job_count = Sum("jobs")
    if by != "day":
        # A job is in each of its days. It is counted on the first of them in the period.
        job_count = Sum("jobs", filter=Q(previous__lt=period.start), default=0)
    amounts = {f"total_{name}": Sum(name) for name in Amounts._fields}
    day_rows = DayUsage.objects.filter(by=by, start__gte=period.start, start__lt=period.end)
    rows = day_rows.values_list("key").annotate(count=job_count, **amounts)
    return {key: Line(sums, counted_jobs=count) for key, count, *sums in rows}


def overview(start: float | None, end: float | None) -> dict[str, float]:
    """Returns `job_search.overview` of all jobs that overlap a range."""
    jobs = Job.objects.filter(job_search.overlapping(start, end))
    period = within(start or 0, times.LATEST if end is None else end)
    if period is None:
        return job_search.overview(jobs)

    # Each day holds the sums of the jobs that ended in it.
    ended_outside = Q(closed_at=None) | Q(closed_at__lte=period.start) | Q(closed_at__gt=period.end)
    total = Counter(job_search.overview(jobs.filter(ended_outside)))
    for sums in _built_days(period.start, period.end).values_list("ended_jobs", flat=True):
        total.update(sums)
    return dict(total)


def last_active(memberships: set[Membership], start: float, end: float, prices: PriceList) -> dict[Membership, float]:
    """Returns the start of each membership's last day in a range. Those with no time in it are left out."""
    # Nearly all were active on the last day, which spares reading the rest of their past.
    last_day = max(times.midnight(times.day_of(end - 1)), start)
    recent = _last_days(memberships, last_day, end, prices)
    earlier = _last_days(memberships - recent.keys(), start, last_day, prices)
    return recent | earlier


def _last_days(memberships: set[Membership], start: float, end: float, prices: PriceList) -> dict[Membership, float]:
    if start >= end:
        return {}
    groupings = {by for by, _, _ in memberships}
    key_functions = {by: key_function(by) for by in groupings}
    last_days: dict[Membership, float] = {}
    for job_ids in bulk.batches({job_id for _, _, job_id in memberships}):
        jobs = Job.objects.filter(job_search.overlapping(start, end), id__in=job_ids)
        first_start = jobs.aggregate(first=Min("start"))["first"]
        if first_start is None:
            continue
        edges = times.day_edges(max(start, first_start), end)
        for entry in entries_between(jobs, edges, prices, by_node="node" in groupings):
            day = times.midnight(times.day_of(entry.since))
            for membership in memberships.intersection(_memberships(entry, key_functions)):
                last_days[membership] = max(last_days.get(membership, day), day)
    return last_days


def _memberships(entry: Entry, key_functions: dict[str, KeyFunction]) -> list[Membership]:
    return [(by, key_of(entry), entry.job_id) for by, key_of in key_functions.items()]


def catch_up(budget: float = math.inf) -> None:
    """Builds the missing days, oldest first, for about `budget` seconds."""
    deadline = time.monotonic() + budget
    now = time.time()
    basis = _basis()
    if Day.objects.exclude(basis__in=(basis, "")).exists():
        with lock.writing():
            Day.objects.all().delete()

    first_job_start = Job.objects.aggregate(first=Min("start"))["first"]
    if first_job_start is None:
        return
    built_until = Day.objects.filter(basis=basis).aggregate(until=Max("end"))["until"]
    oldest = max(first_job_start, now - MOST_DAYS * times.DAY)
    start = built_until or times.midnight(times.day_of(oldest))
    end = times.midnight(times.day_of(now - DAY_SETTLED_AFTER_SECONDS))
    if start >= end:
        return

    for day_start, day_end in pairwise(times.day_edges(start, end)):
        is_first = built_until is None and day_start == start
        is_built = _build(day_start, day_end, basis, is_first)
        if not is_built or time.monotonic() > deadline:
            return


def _build(start: float, end: float, basis: str, is_first: bool) -> bool:
    """Builds one day, and returns whether it was stored.

    It reads without the lock. A write meanwhile deletes the claim, and the work is thrown away.
    """
    claim = _claim(start, end, basis, is_first)
    if claim is None:
        return False

    with bulk.no_garbage_collection(), one_state():
        if _basis() != basis:
            return False
        rows = _usage_rows(start, end, PriceList())
        ended_jobs = job_search.overview(Job.objects.filter(closed_at__gt=start, closed_at__lte=end))

    with lock.writing():
        if not Day.objects.filter(id=claim.id).update(basis=basis, ended_jobs=ended_jobs):
            return False
        outdated = DayUsage.objects.filter(by__in=ROLLED_UP, start__gte=start)
        if not is_first:
            outdated = outdated.filter(start__lt=end)
        outdated.delete()
        bulk.write(DayUsage._meta.db_table, ["by", "key", "previous", "start", "jobs", *Amounts._fields], rows)
    return True


def _claim(start: float, end: float, basis: str, is_first: bool) -> Day | None:
    """Stores a day with no basis, to mark it as being built. Returns None if it would not follow the built days."""
    with lock.writing():
        if Day.objects.filter(basis=basis, end=start).exists():
            Day.objects.filter(end__gt=start).delete()
        elif is_first and Job.objects.filter(start__lt=end).exists():
            Day.objects.all().delete()  # earlier days that another process built meanwhile would leave a gap
        else:
            return None
        return Day.objects.create(start=start, end=end)


def _usage_rows(start: float, end: float, prices: PriceList) -> list[tuple[Any, ...]]:
    """Returns a day's DayUsage rows.

    A key has a row for each day on which some of its jobs were last active before. That lets `usage` count a job once.
    """
    key_functions = {by: key_function(by) for by in ROLLED_UP}
    entries = entries_between(Job.objects.all(), [start, end], prices, by_node=True)
    entry_memberships = [(entry, _memberships(entry, key_functions)) for entry in entries]

    older_jobs = Job.objects.filter(job_search.overlapping(start, end), start__lt=start)
    older_job_ids = set(older_jobs.values_list("id", flat=True))
    continued: set[Membership] = set()
    for entry, memberships in entry_memberships:
        if entry.job_id in older_job_ids:
            continued.update((by, key, job_id) for by, key, job_id in memberships if by != "day")
    previous_days = last_active(continued, 0, start, prices)

    lines: dict[tuple[str, Any, float], Line] = defaultdict(Line)
    for entry, memberships in entry_memberships:
        for membership in memberships:
            by, key, _ = membership
            lines[by, key, previous_days.get(membership, NO_PREVIOUS_DAY)].add(entry)
    return [(by, key, previous, start, line.jobs, *line.sums) for (by, key, previous), line in lines.items()]
