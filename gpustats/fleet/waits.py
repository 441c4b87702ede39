"""How long the GPU runs that started in a range had waited, by model, partition or another key."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from django.db.models import Exists, F, OuterRef, Q

from gpustats.ledger import bulk, job_search, node_models
from gpustats.ledger.consistency import one_state
from gpustats.ledger.linking.slurm_runs import is_of_slices
from gpustats.ledger.models import Hold
from gpustats.ledger.scope import Scope
from gpustats.lib import times
from jobs.models import Run

KEYS = ("model", "partition", "qos", "account", "size", "month")
SLICES = "slices"  # the size of a run on MIG instances or shards


class StartedRun(NamedTuple):
    start: float
    wait_seconds: float | None  # None if its record has neither an eligible nor a submit time
    account: str
    partition: str
    qos: str
    models: set[str]  # spelled as usage by model spells them
    size: str  # its number of GPUs, or SLICES


class Summary(NamedTuple):
    """The lengths are in seconds, and None if no run's wait is known."""

    runs: int
    unknown_runs: int
    mean: float | None
    median: float | None
    p90: float | None


@dataclass
class _Tally:
    seconds: "array[float]" = field(default_factory=lambda: array("d"))  # eight bytes a run
    unknown_runs: int = 0

    def add(self, run: StartedRun) -> None:
        if run.wait_seconds is None:
            self.unknown_runs += 1
        else:
            self.seconds.append(run.wait_seconds)

    def summary(self) -> Summary:
        runs = len(self.seconds) + self.unknown_runs
        if not self.seconds:
            return Summary(runs, self.unknown_runs, mean=None, median=None, p90=None)
        median, p90 = np.percentile(self.seconds, [50, 90]).tolist()
        return Summary(runs, self.unknown_runs, float(np.mean(self.seconds)), median, p90)


class Waits(NamedTuple):
    by_key: dict[str, Summary]
    total: Summary  # counts each run once, though one on two models is under both


@one_state()
def waits(scope: Scope, start: float, end: float, by: str, cluster: str | None = None) -> Waits:
    """Returns the waits for each key. `by` is one of KEYS."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    total = _Tally()
    for run in started_runs(scope, start, end, cluster):
        total.add(run)
        for key in _keys(run, by):
            tallies[key].add(run)
    return Waits({key: tally.summary() for key, tally in tallies.items()}, total.summary())


def _keys(run: StartedRun, by: str) -> Iterable[str]:
    if by == "model":
        return run.models
    if by == "month":
        return [f"{times.day_of(run.start):%Y-%m}"]
    return [getattr(run, by)]


class _HoldRow(NamedTuple):
    """The fields of a hold, its job and its run."""

    run_id: int
    start: float
    model: str
    devices: float
    job__user: str
    run__account: str
    run__partition: str
    run__qos: str
    run__submit: int
    run__lacks_submit: bool
    run__eligible: int | None
    run__alloc_tres: str
    run__gres_detail: str


def started_runs(scope: Scope, start: float, end: float, cluster: str | None = None) -> Iterator[StartedRun]:
    """Yields the GPU runs that started in a range, a few thousand in memory at a time. Call it within `one_state`."""
    model_key = cache(node_models.model_keys().key)
    for _, group in groupby(_hold_rows(scope, start, end, cluster), key=attrgetter("run_id")):
        holds = list(group)
        if scope.covers(holds[0].job__user, holds[0].run__account):
            yield _started_run(holds, model_key)


def _hold_rows(scope: Scope, start: float, end: float, cluster: str | None) -> Iterator[_HoldRow]:
    """Returns the holds of the runs, a run's together. A run has one for each GRES type and model."""
    # From a second earlier, so that a job of no length at the very start is inside.
    jobs = job_search.JobFilter(cluster=cluster, start=start - 1, end=end).apply(scope.jobs())
    holds = Hold.objects.filter(job_id__in=jobs.values("id"), run__isnull=False, start__gte=start, start__lt=end)
    # A resize starts another run, for which nothing waited.
    resized = Run.objects.filter(
        job_id=OuterRef("run__job_id"), cluster=OuterRef("run__cluster"), end=OuterRef("run__start"), state="RESIZING"
    )
    holds = holds.filter(Q(run__submit__lt=F("run__start")) | ~Exists(resized.exclude(id=OuterRef("run_id"))))
    rows = holds.order_by("run_id").values_list(*_HoldRow._fields)
    return map(_HoldRow._make, rows.iterator(bulk.ROWS_AT_ONCE))


def _started_run(holds: list[_HoldRow], model_key: Callable[[str], str]) -> StartedRun:
    hold = holds[0]
    devices = round(sum(hold.devices for hold in holds))
    return StartedRun(
        start=hold.start,
        wait_seconds=_wait_seconds(hold),
        account=hold.run__account,
        partition=hold.run__partition,
        qos=hold.run__qos,
        models={model_key(hold.model) for hold in holds},
        size=SLICES if _is_of_slices(hold.run__alloc_tres, hold.run__gres_detail) else str(devices),
    )


_is_of_slices = lru_cache(maxsize=4096)(is_of_slices)


def _wait_seconds(hold: _HoldRow) -> float | None:
    since = waiting_since(hold.run__eligible, hold.run__submit, hold.run__lacks_submit)
    return None if since is None else max(hold.start - since, 0)


def waiting_since(eligible: int | None, submit: int, lacks_submit: bool) -> int | None:
    """Returns when a run became eligible, else was submitted. A requeued run may carry an older eligible time."""
    return max(eligible or 0, 0 if lacks_submit else submit) or None
