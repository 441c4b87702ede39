"""GPU time and cost, added up by owner, model, node, day or job."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from gpustats import times
from gpustats.errors import UserError
from gpustats.ledger.models import Job
from gpustats.ledger.pieces import Amounts, Piece, pieces
from gpustats.ledger.prices import PriceList
from gpustats.ledger.queries import JobFilter

KEYS: dict[str, Callable[[Piece], Hashable]] = {
    "user": lambda piece: piece.owner.user,
    "account": lambda piece: piece.owner.account,
    "partition": lambda piece: piece.owner.partition,
    "qos": lambda piece: piece.owner.qos,
    "cluster": lambda piece: piece.owner.cluster,
    "model": lambda piece: piece.model,
    "node": lambda piece: piece.node,
    "day": lambda piece: times.day_of(piece.since).isoformat(),
    "job": lambda piece: piece.job_id,
}
PER_RUN = ("account", "partition", "qos")  # a requeued job may have changed these
MOST_DAYS = 3700


class RangeTooLong(UserError):
    pass


@dataclass
class Line:
    sums: list[float] = field(default_factory=lambda: list(Amounts()))
    job_ids: set[int] = field(default_factory=set)

    @property
    def amounts(self) -> Amounts:
        return Amounts(*self.sums)

    @property
    def jobs(self) -> int:
        return len(self.job_ids)

    def add(self, amounts: Iterable[float]) -> None:
        self.sums = list(map(add, self.sums, amounts))


def usage(visible: QuerySet[Job], chosen: JobFilter, by: str) -> dict[Any, Line]:
    per_run = {name: value for name in PER_RUN if (value := getattr(chosen, name)) is not None}
    jobs = replace(chosen, account=None, partition=None, qos=None).apply(visible)
    if per_run:
        jobs = jobs.filter(Q(**per_run) | Q(run_count__gt=1))
    edges = (
        _days(jobs, chosen) if by == "day" else [chosen.start or 0, times.LATEST if chosen.end is None else chosen.end]
    )
    if len(edges) < 2 or edges[0] >= edges[-1]:
        return {}
    found = pieces(jobs, edges, PriceList(), by_node=by == "node")
    return add_up((piece for piece in found if all(getattr(piece.owner, k) == v for k, v in per_run.items())), by)


def add_up(found: Iterable[Piece], by: str) -> dict[Any, Line]:
    lines: dict[Any, Line] = defaultdict(Line)
    for piece in found:
        line = lines[KEYS[by](piece)]
        line.add(piece.amounts)
        line.job_ids.add(piece.job_id)
    return lines


def costs(jobs: list[Job]) -> dict[int, Amounts]:
    """Whole jobs' amounts, by our id; none if there are no prices."""
    prices = PriceList()
    if not prices or not jobs:
        return {}
    edges = [min(job.start for job in jobs), max(job.end for job in jobs) + 1]
    found = pieces(Job.objects.filter(id__in=[job.id for job in jobs]), edges, prices)
    return {job_id: line.amounts for job_id, line in add_up(found, "job").items()}


def _days(jobs: QuerySet[Job], chosen: JobFilter) -> list[float]:
    extent = jobs.aggregate(first=Min("start"), last=Max("end"))
    if extent["first"] is None:
        return []
    start, end = max(chosen.start or 0, extent["first"]), min(chosen.end or times.LATEST, extent["last"] + 1)
    if end - start > MOST_DAYS * times.DAY:
        raise RangeTooLong(f"Usage by day covers at most {MOST_DAYS} days; narrow it with `from` and `to`.")
    return times.day_edges(start, end)
