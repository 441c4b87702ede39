"""How many GPUs of each model Slurm's runs held, and how many more they queued for."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from django.db.models import Q

from gpustats.accounting.samples import Floats
from gpustats.fleet.waits import waiting_since
from gpustats.ledger import bulk, node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from gpustats.ledger.models import Hold, Job
from jobs import array_tasks
from jobs.models import Run


class Demand(NamedTuple):
    """GPU-seconds between each two edges. A slice counts as its part of a card."""

    held: Floats
    queued: Floats


class _Stretches:
    """Times in which some cards were wanted, at 24 bytes each."""

    def __init__(self) -> None:
        self._numbers = array("d")

    def add(self, start: float, end: float, cards: float) -> None:
        if end > start:
            self._numbers.extend((start, end, cards))

    def seconds_between(self, edges: Sequence[float]) -> Floats:
        starts, ends, cards = np.array(self._numbers).reshape(-1, 3).T
        seconds_until = [cards @ (np.clip(edge, starts, ends) - starts) for edge in edges]
        return np.diff(seconds_until)


class _HoldRow(NamedTuple):
    start: float
    end: float
    cards: float
    model: str
    run__cluster: str
    run__partition: str
    run__eligible: int | None
    run__submit: int
    run__lacks_submit: bool


@one_state()
def by_model(edges: Sequence[float], cluster: str | None = None) -> dict[str, Demand]:
    """Returns the demand under usage's key for each model. It is "" where the model is unknown."""
    model_key = cache(node_models.model_keys().key)
    held: dict[str, _Stretches] = defaultdict(_Stretches)
    queued: dict[str, _Stretches] = defaultdict(_Stretches)
    models_by_partition = defaultdict(set)
    for hold in _holds(edges[0], edges[-1], cluster):
        model = model_key(hold.model)
        models_by_partition[hold.run__cluster, hold.run__partition].add(model)
        held[model].add(hold.start, hold.end, hold.cards)
        if since := waiting_since(hold.run__eligible, hold.run__submit, hold.run__lacks_submit):
            queued[model].add(since, hold.start, hold.cards)

    for run in _unstarted_runs(edges[0], edges[-1], cluster):
        since = waiting_since(run.eligible, run.submit, run.lacks_submit) or run.submit
        for model, cards in _asked_for(run, model_key, models_by_partition[run.cluster, run.partition]):
            queued[model].add(since, run.end or run.seen_at, cards)

    models = held.keys() | queued.keys()
    return {model: Demand(held[model].seconds_between(edges), queued[model].seconds_between(edges)) for model in models}


def _holds(start: float, end: float, cluster: str | None) -> Iterator[_HoldRow]:
    """Returns the allocations that ran or were waited for in a range. One may have started long after it."""
    jobs = JobFilter(cluster=cluster, start=start).apply(Job.objects.all())
    holds = Hold.objects.filter(job_id__in=jobs.values("id"), cards__isnull=False, end__gt=start, run__submit__lt=end)
    return map(_HoldRow._make, holds.values_list(*_HoldRow._fields).iterator(bulk.ROWS_AT_ONCE))


def _unstarted_runs(start: float, end: float, cluster: str | None) -> Iterator[Run]:
    """Returns the runs that still wait, or were cancelled as they waited. One that is held is not eligible."""
    runs = Run.objects.filter(has_gpus=True, start=None, eligible__lt=end)
    runs = runs.filter(Q(end__gt=start) | Q(end=None, seen_at__gt=start))
    if cluster is not None:
        runs = runs.filter(cluster=cluster)
    return runs.iterator(bulk.ROWS_AT_ONCE)


def _asked_for(run: Run, model_key: Callable[[str], str], partition_models: set[str]) -> Iterator[tuple[str, float]]:
    """Yields the models and cards of a request. One for any GPU has its partition's model, if that has only one."""
    only_model = min(partition_models) if len(partition_models) == 1 else ""
    for grant in to_slurm_run(run).grants:
        if grant.cards is not None:
            yield only_model or model_key(grant.kind), grant.cards * _task_count(run)


def _task_count(run: Run) -> int:
    """Returns how many tasks a record stands for. Only an array's record of waiting tasks has more than one."""
    _, bracket, tasks = run.display_id.partition("[")
    if not bracket:
        return 1
    return sum(map(len, array_tasks.ranges(run.waiting_tasks or tasks.rstrip("]")))) or 1
