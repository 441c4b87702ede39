"""GPU time and cost, added up by owner, model, node, day, month or job."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from gpustats.ledger import bulk, job_search, job_table
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.outdating import UNSTEADY
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage import activity, rollups, stored_sums
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.day_rows import ROLLED_UP
from gpustats.ledger.usage.entries import Entry, entries_between
from gpustats.ledger.usage.grouping import CALENDAR_KEYS, Line, add_up
from gpustats.ledger.usage.prices import PriceList
from gpustats.ledger.usage.rollups import Period
from gpustats.ledger.usage.selection import PER_RUN_FIELDS, REQUEUED, Selection, select
from gpustats.lib import times
from gpustats.lib.errors import UserError


class RangeTooLong(UserError):
    pass


@one_state()
def usage(scope: Scope, chosen: JobFilter, by: str) -> dict[Any, Line]:
    """Returns the usage within the filter's range, with a line for each key. `by` is one of `grouping.KEYS`."""
    start = chosen.start or 0
    end = times.LATEST if chosen.end is None else chosen.end
    prices = PriceList()
    if by in ROLLED_UP and (selection := select(scope, chosen)) and (periods := rollups.within(start, end, prices)):
        return _usage_with_rollups(selection, Period(start, end), periods, by, prices)
    return add_up(_chosen_entries(scope, chosen, start, end, by, prices), by)


def usage_by_job(scope: Scope, chosen: JobFilter) -> Iterator[dict[int, Line]]:
    """Yields the lines of `usage` by job, a few thousand at a time. Call it within `one_state`."""
    start = chosen.start or 0
    end = times.LATEST if chosen.end is None else chosen.end
    prices = PriceList()
    ids = _chosen_jobs(scope, chosen)[0].order_by("id").values_list("id", flat=True)
    for batch in bulk.batches(ids.iterator(bulk.ROWS_AT_ONCE)):
        yield add_up(
            _chosen_entries(scope, chosen, start, end, "job", prices, Q(id__range=(batch[0], batch[-1]))), "job"
        )


@one_state()
def overview(scope: Scope, chosen: JobFilter) -> dict[str, float]:
    """Returns `job_search.overview` of the chosen jobs. Each counts whole, even if it reaches outside the range."""
    if _is_every_job(scope, chosen):
        return stored_sums.overview(chosen.start, chosen.end)
    return job_search.overview(chosen.apply(scope.jobs()))


def amounts_by_job(jobs: list[Job]) -> dict[int, Amounts]:
    """Returns the amounts of jobs or their parts, over all their time, by our id, or nothing if there are no prices."""
    prices = PriceList()
    if not prices or not jobs:
        return {}
    start = min(job.start for job in jobs)
    end = max(job.end for job in jobs) + 1  # so that a job of no length is inside
    job_by_id = {job.id: job for job in jobs}
    entries = entries_between(Job.objects.filter(id__in=list(job_by_id)), [start, end], prices)
    with one_state():
        lines = add_up((entry for entry in entries if job_by_id[entry.job_id].has_run(entry.run_id)), "job")
    return {job_id: line.amounts for job_id, line in lines.items()}


def _is_every_job(scope: Scope, chosen: JobFilter) -> bool:
    """Returns whether only the range narrows the question."""
    return scope.is_everything and replace(chosen, start=None, end=None) == JobFilter()


def _usage_with_rollups(
    selection: Selection, asked: Period, periods: list[Period], by: str, prices: PriceList
) -> dict[Any, Line]:
    """Takes the rolled-up days as they are stored, and adds the entries that those lack."""
    lines: dict[Any, Line] = defaultdict(Line, stored_sums.lines(selection, by, periods, bool(prices)))
    jobs = selection.jobs()
    counted_jobs = Job.objects.exclude(UNSTEADY)  # those that rollups count, and keep no id of
    if not selection.is_of_whole_clusters:
        counted_jobs = counted_jobs.exclude(REQUEUED)

    is_selected = cache(selection.has)

    def selected_entries(some_jobs: QuerySet[Job], period: Period) -> Iterator[Entry]:
        return (entry for entry in _entries(some_jobs, *period, by, prices) if is_selected(entry.owner))

    since = periods[0].start
    for gap in rollups.gaps(*asked, periods):
        gap_lines = add_up(selected_entries(jobs, gap), by)
        if by != "day":
            # From `since` on, a job is counted on its first day. Before that, it is counted if it has no such day.
            counted_in = Period(since, asked.end) if gap.start < since else Period(since, gap.start)
            _leave_out_counted_jobs(gap_lines, by, counted_jobs, counted_in)
        for key, line in gap_lines.items():
            lines[key].merge(line)

    if unsteady_ids := list(jobs.filter(UNSTEADY).values_list("id", flat=True)):
        for period in periods:
            lines = add_up(selected_entries(Job.objects.filter(id__in=unsteady_ids), period), by, onto=lines)
    return lines


def _leave_out_counted_jobs(lines: dict[Any, Line], by: str, jobs: QuerySet[Job], counted_in: Period) -> None:
    memberships: set[activity.Membership] = set()
    for key, line in lines.items():
        memberships.update((by, key, job_id) for job_id in line.job_ids)
    for _, key, job_id in activity.last_active(jobs, memberships, *counted_in):
        lines[key].job_ids.remove(job_id)


def _chosen_jobs(scope: Scope, chosen: JobFilter) -> tuple[QuerySet[Job], dict[str, set[str]]]:
    """Returns the jobs that may have time which passes a filter, and the names that its owner must have."""
    visible = scope.jobs()
    wanted_owner = chosen.owners(visible, PER_RUN_FIELDS)
    jobs = replace(chosen, account=None, partition=None, qos=None).apply(visible)
    if wanted_owner:
        lookups = {f"{field}__in": names for field, names in wanted_owner.items()}
        jobs = jobs.filter(Q(**lookups) | REQUEUED)
    return jobs, wanted_owner


def _chosen_entries(
    scope: Scope, chosen: JobFilter, start: float, end: float, by: str, prices: PriceList, *conditions: Q
) -> Iterator[Entry]:
    """Returns the entries that pass a filter. These may be only part of a job, which can have several owners."""
    jobs, wanted_owner = _chosen_jobs(scope, chosen)
    jobs = jobs.filter(*conditions)
    if job_table.may_have_parts(jobs):
        # Entries are cut from the stored jobs, and each then goes by the account of its run.
        entries = _entries(Job.objects.filter(id__in=jobs.values("id")), start, end, by, prices)
        entries = (entry for entry in entries if scope.covers(entry.owner.user, entry.owner.account))
    else:
        entries = _entries(jobs, start, end, by, prices)
    if chosen.model is not None:  # a job may have had other models too
        model_names = job_search.model_names(*chosen.values("model"))
        entries = (entry for entry in entries if entry.model in model_names)
    if wanted_owner:
        entries = (entry for entry in entries if _has_owner(entry, wanted_owner))
    return entries


def _has_owner(entry: Entry, wanted_owner: dict[str, set[str]]) -> bool:
    return all(getattr(entry.owner, field) in names for field, names in wanted_owner.items())


def _entries(jobs: QuerySet[Job], start: float, end: float, by: str, prices: PriceList) -> Iterator[Entry]:
    """Returns the jobs' entries within a range, cut as finely as `by` needs."""
    if by in CALENDAR_KEYS and start < end:
        start, end = _narrow_to_jobs(jobs, start, end)
    if start >= end:
        return iter(())
    if by == "month":
        return entries_between(jobs, _month_edges(start, end), prices)
    if by != "day":
        return entries_between(jobs, [start, end], prices, by_node=by == "node")
    if end - start > rollups.MOST_DAYS * times.DAY:
        raise RangeTooLong(f"Usage by day covers at most {rollups.MOST_DAYS} days", "narrow it with `from` and `to`")
    return entries_between(jobs, times.day_edges(start, end), prices)


def _month_edges(start: float, end: float) -> list[float]:
    midnights = times.day_edges(start, end)[1:-1]
    return [start, *(midnight for midnight in midnights if times.day_of(midnight).day == 1), end]


def _narrow_to_jobs(jobs: QuerySet[Job], start: float, end: float) -> Period:
    """Returns a range without the time before its first job and after its last."""
    extent = jobs.filter(job_search.overlapping(start, end)).aggregate(first=Min("start"), last=Max("end"))
    first_start = extent["first"] or end
    last_end = extent["last"] or 0
    return Period(max(start, first_start), min(end, last_end + 1))
