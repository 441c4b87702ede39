"""Daily rollups: a cache of usage and overview sums that makes long ranges quick.

Days are built oldest first, and a change to the ledger forgets every day from then on. So the days that exist are
an unbroken run, and queries work out whatever lies before and after it. Read them within `one_state`.
"""

import hashlib
import math
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from django.conf import settings
from django.db.models import Max, Min, Q, Sum

from gpustats.ledger import bulk, job_search, lock, node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Day, DayUsage, Job, Price
from gpustats.ledger.usage.entries import Amounts, Entry, pieces
from gpustats.ledger.usage.grouping import KEYS, KeyFunction, Line, key_function
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times

ROLLED_UP = [by for by in KEYS if by != "job"]
CLOSED_AFTER = 3600  # by when a day's last hour has been settled
SHORTEST_DAY = 23 * 3600  # when clocks go forward
MOST_DAYS = 3700
RULES_VERSION = 2  # raise it when the same facts come to give other sums

Membership = tuple[str, Any, int]  # what it is grouped by, the key, and a job


def _basis() -> str:
    """Stands for all else that the sums depend on."""
    prices = list(Price.objects.order_by("id").values_list())
    models = node_models.model_keys().exporter_keys
    return hashlib.sha256(repr((RULES_VERSION, settings.TIME_ZONE, prices, models)).encode()).hexdigest()[:16]


def within(start: float, end: float) -> tuple[float, float] | None:
    """The part of a range that rollups cover."""
    if end - start < SHORTEST_DAY:
        return None
    inside = Day.objects.filter(start__gte=start, end__lte=end).exclude(basis="")
    found = inside.aggregate(first=Min("start"), last=Max("end"), built_on=Max("basis"))
    return (found["first"], found["last"]) if found["built_on"] and found["built_on"] == _basis() else None


def usage(by: str, start: float, end: float) -> dict[Any, Line]:
    """Over a range that `within` gave."""
    # A job is in each of its days. It is counted on the first of them in the range.
    jobs = Sum("jobs") if by == "day" else Sum("jobs", filter=Q(previous__lt=start), default=0)
    rows = DayUsage.objects.filter(by=by, start__gte=start, start__lt=end).values_list("key")
    sums = rows.annotate(count=jobs, **{f"total_{name}": Sum(name) for name in Amounts._fields})
    return {key: Line(totals, counted_jobs=count) for key, count, *totals in sums}


def overview(start: float | None, end: float | None) -> dict[str, float]:
    """`queries.overview` of all jobs that overlap a range."""
    jobs = Job.objects.filter(job_search.overlapping(start, end))
    covered = within(start or 0, times.LATEST if end is None else end)
    if covered is None:
        return job_search.overview(jobs)
    first, last = covered
    built = dict(Day.objects.filter(start__gte=first, end__lte=last).exclude(basis="").values_list("end", "ended_jobs"))
    total = Counter(
        job_search.overview(jobs.filter(Q(closed_at=None) | Q(closed_at__lte=first) | Q(closed_at__gt=last)))
    )
    for sums in built.values():
        total.update(sums)
    return dict(total)


def last_active(members: set[Membership], start: float, end: float, prices: PriceList) -> dict[Membership, float]:
    """For those that have time in a range, the start of their last day in it."""
    found: dict[Membership, float] = {}
    # Nearly all were active on the last day, which spares reading the rest of their past.
    last_day = max(times.midnight(times.day_of(end - 1)), start)
    for since, until in ((last_day, end), (start, last_day)):
        missing = members - found.keys()
        groupings = {by: key_function(by) for by in {by for by, _, _ in missing}}
        for batch in bulk.batches({job_id for _, _, job_id in missing}):
            jobs = Job.objects.filter(job_search.overlapping(since, until), id__in=batch)
            first = jobs.aggregate(first=Min("start"))["first"]
            if first is None or since >= until:
                continue
            for piece in pieces(jobs, times.day_edges(max(since, first), until), prices, "node" in groupings):
                day = times.midnight(times.day_of(piece.since))
                for member in missing.intersection(_memberships(piece, groupings)):
                    found[member] = max(found.get(member, day), day)
    return found


def _memberships(piece: Entry, groupings: dict[str, KeyFunction]) -> list[Membership]:
    return [(by, key_of(piece), piece.job_id) for by, key_of in groupings.items()]


def catch_up(budget: float = math.inf) -> None:
    deadline, basis, now = time.monotonic() + budget, _basis(), time.time()
    if Day.objects.exclude(basis__in=(basis, "")).exists():
        with lock.writing():
            Day.objects.all().delete()
    first = Job.objects.aggregate(first=Min("start"))["first"]
    if first is None:
        return
    built = Day.objects.filter(basis=basis).aggregate(until=Max("end"))["until"]
    start = built or times.midnight(times.day_of(max(first, now - MOST_DAYS * times.DAY)))
    end = times.midnight(times.day_of(now - CLOSED_AFTER))
    if start >= end:
        return
    for since, until in pairwise(times.day_edges(start, end)):
        is_built = _build(since, until, basis, is_first=built is None and since == start)
        if not is_built or time.monotonic() > deadline:
            return


def _build(start: float, end: float, basis: str, is_first: bool) -> bool:
    """Reads without the lock. A write meanwhile deletes the claim, and the work is thrown away."""
    with lock.writing():
        if Day.objects.filter(basis=basis, end=start).exists():
            Day.objects.filter(end__gt=start).delete()
        elif is_first and Job.objects.filter(start__lt=end).exists():
            Day.objects.all().delete()  # earlier days that another process built meanwhile would leave a gap
        else:
            return False
        claim = Day.objects.create(start=start, end=end)
    with bulk.no_garbage_collection(), one_state():
        if _basis() != basis:
            return False
        rows = _usage_rows(start, end, PriceList())
        ended = job_search.overview(Job.objects.filter(closed_at__gt=start, closed_at__lte=end))
    with lock.writing():
        if not Day.objects.filter(id=claim.id).update(basis=basis, ended_jobs=ended):
            return False
        outdated = DayUsage.objects.filter(by__in=ROLLED_UP, start__gte=start)
        if not is_first:
            outdated = outdated.filter(start__lt=end)
        outdated.delete()
        bulk.write(DayUsage._meta.db_table, ["by", "key", "previous", "start", "jobs", *Amounts._fields], rows)
    return True


def _usage_rows(start: float, end: float, prices: PriceList) -> list[tuple[Any, ...]]:
    groupings = {by: key_function(by) for by in ROLLED_UP}
    found = [(piece, _memberships(piece, groupings)) for piece in pieces(Job.objects.all(), [start, end], prices, True)]
    older = set(Job.objects.filter(job_search.overlapping(start, end), start__lt=start).values_list("id", flat=True))
    members = {member for piece, own in found if piece.job_id in older for member in own if member[0] != "day"}
    previous = last_active(members, 0, start, prices)
    lines: dict[tuple[str, Any, float], Line] = defaultdict(Line)
    for piece, own in found:
        for member in own:
            lines[member[0], member[1], previous.get(member, -1)].add(piece)
    return [(*key, start, line.jobs, *line.sums) for key, line in lines.items()]
