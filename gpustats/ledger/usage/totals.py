"""GPU time and cost, added up by owner, model, node, day or job."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from gpustats.ledger import job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage import rollups
from gpustats.ledger.usage.entries import Amounts, Entry, pieces
from gpustats.ledger.usage.grouping import Line, add_up
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times
from gpustats.lib.errors import UserError

PER_RUN = ("account", "partition", "qos")  # a requeued job may have changed these


class RangeTooLong(UserError):
    pass


@one_state()
def usage(scope: Scope, chosen: JobFilter, by: str) -> dict[Any, Line]:
    start, end, prices = chosen.start or 0, times.LATEST if chosen.end is None else chosen.end, PriceList()
    covered = rollups.within(start, end) if by in rollups.ROLLED_UP and _is_everything(scope, chosen) else None
    if covered:
        first, last = covered
        around = chain(_pieces(scope.jobs(), start, first, by, prices), _pieces(scope.jobs(), last, end, by, prices))
        lines = add_up(around, by, rollups.usage(by, first, last))
        members = {(by, key, job_id) for key, line in lines.items() for job_id in line.job_ids}
        for _, key, job_id in rollups.last_active(members, first, last, prices) if by != "day" else ():
            lines[key].job_ids.remove(job_id)
        return lines

    per_run = {name: value for name in PER_RUN if (value := getattr(chosen, name)) is not None}
    jobs = replace(chosen, account=None, partition=None, qos=None).apply(scope.jobs())
    if per_run:
        jobs = jobs.filter(Q(**per_run) | Q(run_count__gt=1))
    found = _pieces(jobs, start, end, by, prices)
    if chosen.model is not None:  # a job may have had other models too
        names = job_search.model_names(chosen.model)
        found = (piece for piece in found if piece.model in names)
    return add_up((piece for piece in found if all(getattr(piece.owner, k) == v for k, v in per_run.items())), by)


@one_state()
def overview(scope: Scope, chosen: JobFilter) -> dict[str, float]:
    if _is_everything(scope, chosen):
        return rollups.overview(chosen.start, chosen.end)
    return job_search.overview(chosen.apply(scope.jobs()))


def _is_everything(scope: Scope, chosen: JobFilter) -> bool:
    return scope.is_everything and replace(chosen, start=None, end=None) == JobFilter()


def _pieces(jobs: QuerySet[Job], start: float, end: float, by: str, prices: PriceList) -> Iterator[Entry]:
    edges = [start, end]
    if by == "day" and start < end:
        extent = jobs.filter(job_search.overlapping(start, end)).aggregate(first=Min("start"), last=Max("end"))
        start, end = max(start, extent["first"] or end), min(end, (extent["last"] or 0) + 1)
        if end - start > rollups.MOST_DAYS * times.DAY:
            raise RangeTooLong(f"Usage by day covers at most {rollups.MOST_DAYS} days; narrow it with `from` and `to`.")
        edges = times.day_edges(start, end)
    return pieces(jobs, edges, prices, by_node=by == "node") if start < end else iter(())


def costs(jobs: list[Job]) -> dict[int, Amounts]:
    """Whole jobs' amounts, by our id; none if there are no prices."""
    prices = PriceList()
    if not prices or not jobs:
        return {}
    edges = [min(job.start for job in jobs), max(job.end for job in jobs) + 1]
    with one_state():
        found = pieces(Job.objects.filter(id__in=[job.id for job in jobs]), edges, prices)
        return {job_id: line.amounts for job_id, line in add_up(found, "job").items()}
