"""Reads the sums of the periods that `rollups.within` gave."""

from collections import Counter, defaultdict
from functools import cache
from operator import add
from typing import Any

from django.db.models import Q, Sum

from gpustats.ledger import job_search
from gpustats.ledger.models import Day, DayUsage, Job, OwnerUsage
from gpustats.ledger.usage import rollups
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.day_rows import ROLLED_UP_BY_OWNER
from gpustats.ledger.usage.grouping import CALENDAR_KEYS, Line
from gpustats.ledger.usage.rollups import Period
from gpustats.ledger.usage.selection import Selection
from gpustats.lib import times

SUMS = {f"total_{name}": Sum(name) for name in Amounts._fields}
UNPRICED = Amounts._fields.index("unpriced")


def lines(selection: Selection, by: str, periods: list[Period], has_prices: bool) -> dict[Any, Line]:
    """Returns the stored lines. They count a job only if its first day since the first period began is rolled up."""
    read = _of_clusters if selection.is_of_whole_clusters else _of_owners
    line_by_key = read(selection.condition() & rollups.starts_in(periods), by, periods[0].start)
    if not has_prices:
        for line in line_by_key.values():
            line.sums[UNPRICED] = 0
    return line_by_key


def _first_days(since: float) -> Sum:
    return Sum("jobs", filter=Q(previous__lt=since), default=0)


def _of_clusters(condition: Q, by: str, since: float) -> dict[Any, Line]:
    rows = DayUsage.objects.filter(condition, by=by).values_list("key").annotate(count=_first_days(since), **SUMS)
    return {key: Line(sums, counted_jobs=count) for key, count, *sums in rows}


def _of_owners(condition: Q, by: str, since: float) -> dict[Any, Line]:
    rows = OwnerUsage.objects.filter(condition, by=by if by in ROLLED_UP_BY_OWNER else "user")
    line_by_key: dict[Any, Line] = defaultdict(Line)
    if by not in CALENDAR_KEYS:
        column = "key" if by in ROLLED_UP_BY_OWNER else by
        for key, job_id, count, *sums in rows.values_list(column, "requeued_id").annotate(
            count=_first_days(since), **SUMS
        ):
            _add(line_by_key[key], job_id, count, sums)
    elif by == "day":
        for start, job_id, count, *sums in rows.values_list("start", "requeued_id").annotate(count=Sum("jobs"), **SUMS):
            _add(line_by_key[times.day_of(start).isoformat()], job_id, count, sums)
    else:
        month_of = cache(lambda moment: f"{times.day_of(moment):%Y-%m}")
        days = rows.values_list("start", "previous", "requeued_id").annotate(count=Sum("jobs"), **SUMS)
        for start, previous, job_id, count, *sums in days:
            is_first_day = previous < since or month_of(previous) != month_of(start)
            _add(line_by_key[month_of(start)], job_id, count if is_first_day else 0, sums)
    return line_by_key


def _add(line: Line, requeued_id: int | None, count: int, sums: list[float]) -> None:
    line.sums = list(map(add, line.sums, sums))
    line.counted_jobs += count
    if requeued_id:
        line.job_ids.add(requeued_id)


def overview(start: float | None, end: float | None) -> dict[str, float]:
    """Returns `job_search.overview` of all jobs that overlap a range."""
    jobs = Job.objects.filter(job_search.overlapping(start, end))
    periods = rollups.within(start or 0, times.LATEST if end is None else end)
    if not periods:
        return job_search.overview(jobs)

    # Each day holds the sums of the jobs that ended in it.
    ended_outside = Q(closed_at=None) | Q(closed_at__lte=periods[0].start) | Q(closed_at__gt=periods[-1].end)
    for gap in rollups.gaps(periods[0].start, periods[-1].end, periods):
        ended_outside |= Q(closed_at__gt=gap.start, closed_at__lte=gap.end)
    total = Counter(job_search.overview(jobs.filter(ended_outside)))
    for sums in Day.objects.filter(rollups.starts_in(periods)).values_list("ended_jobs", flat=True):
        total.update(sums)
    return dict(total)
