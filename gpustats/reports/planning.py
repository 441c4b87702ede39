"""What to buy: each model's supply, demand and waits, the causes of its lost hours, and what they are worth."""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from django.conf import settings
from django.db.models import Min

from gpustats.access.callers import Caller
from gpustats.accounting import figures
from gpustats.accounting.measurements import HOUR
from gpustats.accounting.samples import Floats
from gpustats.fleet import demand, findings, losses, waits
from gpustats.fleet.demand import Demand
from gpustats.fleet.losses import Causes
from gpustats.ledger import lock
from gpustats.ledger.capacity import even_edges
from gpustats.ledger.consistency import one_state
from gpustats.ledger.ingest import slurm
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job, Node
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.supply import by_model
from gpustats.ledger.supply.nodes import label_of
from gpustats.ledger.usage.grouping import Line
from gpustats.lib import times
from gpustats.reports import capacity, params, usage
from gpustats.reports.capacity import Breakdown
from gpustats.reports.errors import Problem

MOST_DEMAND_BUCKETS = 100


class PlanningParams(params.RangeParams, params.FormatParams):
    pass


class ModelPlan(TypedDict):
    key: str
    # Mean numbers of cards.
    cards: float | None
    heldCards: float | None
    queuedCards: float | None
    demandPct: float | None  # held and queued, over `cards`
    busyPct: float | None
    jobs: int
    medianWaitHours: float | None
    p90WaitHours: float | None
    # These add up to the model's capacity.
    busyGpuHours: float | None
    fixableGpuHours: float | None
    oversizedGpuHours: float | None
    otherUnusedGpuHours: float | None
    sickCardGpuHours: float | None
    outOfServiceGpuHours: float | None
    freeWhileWaitingGpuHours: float | None
    freeGpuHours: float | None
    unlabelledGpuHours: float | None
    unmeasuredGpuHours: float | None
    # What could be had back, as cards and at `rate`.
    rate: float | None
    fixableCards: float | None
    fixableCost: float | None
    repairableCards: float | None
    repairableCost: float | None
    schedulableCards: float | None
    schedulableCost: float | None
    oversizedCards: float | None
    oversizedCost: float | None


class PlanShape(TypedDict):
    results: list[ModelPlan]
    currency: str
    measuredFrom: str | None
    measuredTo: str | None
    recordsFrom: str | None
    recordsTo: str | None
    nodesReadPct: float | None


class Period(NamedTuple):
    """The part of the range for which one source has something to say."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class DemandOverTime(NamedTuple):
    """Mean numbers of cards between each two edges."""

    edges: list[float]
    held: Floats
    queued: Floats


@dataclass(frozen=True)
class Plan:
    rows: list[ModelPlan]  # the most wanted first
    measured: Period | None
    recorded: Period | None
    nodes_read_percent: float | None
    demand_by_model: dict[str, DemandOverTime]

    @property
    def shape(self) -> PlanShape:
        return {
            "results": self.rows,
            "currency": settings.CURRENCY,
            "measuredFrom": times.iso(self.measured.start) if self.measured else None,
            "measuredTo": times.iso(self.measured.end) if self.measured else None,
            "recordsFrom": times.iso(self.recorded.start) if self.recorded else None,
            "recordsTo": times.iso(self.recorded.end) if self.recorded else None,
            "nodesReadPct": self.nodes_read_percent,
        }


def require_access(caller: Caller) -> None:
    if not caller.sees_everything:
        raise Problem(403, "Planning covers everyone's jobs, so it needs the role admin or viewer.")


@one_state()
def plan(caller: Caller, start: float, end: float, cluster: str | None) -> Plan:
    require_access(caller)
    measured = _measured_period(start, end, cluster)
    recorded = _recorded_period(start, end, cluster)
    breakdowns = capacity.read_by_model(*measured, cluster) if measured else {}
    finding_seconds = findings.seconds_by_model(*measured, cluster) if measured else {}
    usage_lines = usage.read_lines(caller, JobFilter(cluster=cluster, start=start, end=end), "model")
    edges = even_edges(*recorded, MOST_DEMAND_BUCKETS) if recorded else []
    demands = demand.by_model(edges, cluster) if recorded else {}
    wait_summaries = waits.waits(EVERYTHING, start, end, "model", cluster).by_key

    rows = []
    for key in sorted(breakdowns.keys() | demands.keys() | wait_summaries.keys()):
        causes = _causes(breakdowns[key], finding_seconds.get(key, {})) if key in breakdowns else None
        supply = _Supply(causes, measured, _rate(usage_lines.get(key)))
        rows.append(_row(key, supply, _mean_cards(demands.get(key), recorded), wait_summaries.get(key)))
    rows.sort(key=lambda row: (row["demandPct"] or 0, row["heldCards"] or 0), reverse=True)

    lengths = np.diff(edges)
    over_time = {
        key: DemandOverTime(edges, held / lengths, queued / lengths) for key, (held, queued) in demands.items()
    }
    nodes_read = next((breakdown.nodes_read_percent() for breakdown in breakdowns.values()), None)
    return Plan(rows, measured, recorded, nodes_read, over_time)


def _measured_period(start: float, end: float, cluster: str | None) -> Period | None:
    nodes = Node.objects.all() if cluster is None else Node.objects.filter(cluster=label_of(cluster))
    first = nodes.aggregate(first=Min("first_seen"))["first"]
    return _within(start, end, first, lock.state().horizon // 60 * 60)


def _recorded_period(start: float, end: float, cluster: str | None) -> Period | None:
    read_until = slurm.read_until()
    if read_until is None:
        return None
    jobs = JobFilter(cluster=cluster).apply(Job.objects.filter(last_run__isnull=False))
    first = jobs.order_by("start").values_list("start", flat=True).first()
    return _within(start, end, first, read_until)


def _within(start: float, end: float, first: float | None, last: float | None) -> Period | None:
    if first is None or last is None or max(start, first) >= min(end, last):
        return None
    return Period(max(start, first), min(end, last))


def _causes(breakdown: Breakdown, finding_seconds: dict[str, float]) -> Causes:
    parts = {part: float(seconds.sum()) for part, seconds in breakdown.seconds.items()}
    lost = {loss: breakdown.lost_seconds(loss) for loss in by_model.LOSSES}
    return losses.causes(parts, lost, finding_seconds)


def _rate(line: Line | None) -> float | None:
    """Returns the mean price of a GPU-hour, over the hours that had one."""
    if line is None or line.amounts.known_cost is None:
        return None
    priced_seconds = line.amounts.billed - line.amounts.unpriced
    return line.amounts.cost / priced_seconds * HOUR if priced_seconds >= 1 else None


class _MeanCards(NamedTuple):
    held: float
    queued: float


def _mean_cards(of_model: Demand | None, recorded: Period | None) -> _MeanCards | None:
    if recorded is None:
        return None
    if of_model is None:
        return _MeanCards(0, 0)
    return _MeanCards(float(of_model.held.sum()) / recorded.seconds, float(of_model.queued.sum()) / recorded.seconds)


@dataclass(frozen=True)
class _Supply:
    """A model's measured time. Each method adds up the causes that it is given the names of."""

    causes: Causes | None
    period: Period | None
    rate: float | None

    def seconds(self, *names: str) -> float | None:
        values = [getattr(self.causes, name) for name in names] if self.causes else []
        known = [value for value in values if value is not None]
        is_partly_unknown = len(known) < len(names)
        return None if is_partly_unknown and not any(known) else sum(known)

    def hours(self, name: str) -> float | None:
        seconds = self.seconds(name)
        return None if seconds is None else figures.hours(seconds)

    def cards(self, *names: str) -> float | None:
        seconds = self.seconds(*names)
        return None if seconds is None or self.period is None else round(seconds / self.period.seconds, 3)

    def cost(self, *names: str) -> float | None:
        seconds = self.seconds(*names)
        return None if seconds is None or self.rate is None else round(seconds / HOUR * self.rate, 2)


def _row(key: str, supply: _Supply, wanted: _MeanCards | None, waited: waits.Summary | None) -> ModelPlan:
    cards = supply.cards(*Causes._fields)
    # Where no exporter reported, the card may have been busy.
    seen_seconds = supply.seconds(*(name for name in Causes._fields if name != "unmeasured"))
    return {
        "key": key,
        "cards": cards,
        "heldCards": round(wanted.held, 3) if wanted else None,
        "queuedCards": round(wanted.queued, 3) if wanted else None,
        "demandPct": round(100 * sum(wanted) / cards, 1) if wanted and cards else None,
        "busyPct": figures.percent(supply.seconds("busy") or 0, seen_seconds or 0),
        "jobs": waited.runs if waited else 0,
        "medianWaitHours": figures.hours(waited.median) if waited and waited.median is not None else None,
        "p90WaitHours": figures.hours(waited.p90) if waited and waited.p90 is not None else None,
        "busyGpuHours": supply.hours("busy"),
        "fixableGpuHours": supply.hours("fixable"),
        "oversizedGpuHours": supply.hours("oversized"),
        "otherUnusedGpuHours": supply.hours("other_unused"),
        "sickCardGpuHours": supply.hours("sick_cards"),
        "outOfServiceGpuHours": supply.hours("out_of_service"),
        "freeWhileWaitingGpuHours": supply.hours("free_while_waiting"),
        "freeGpuHours": supply.hours("free"),
        "unlabelledGpuHours": supply.hours("unlabelled"),
        "unmeasuredGpuHours": supply.hours("unmeasured"),
        "rate": None if supply.rate is None else round(supply.rate, 4),
        "fixableCards": supply.cards("fixable"),
        "fixableCost": supply.cost("fixable"),
        "repairableCards": supply.cards("sick_cards", "out_of_service"),
        "repairableCost": supply.cost("sick_cards", "out_of_service"),
        "schedulableCards": supply.cards("free_while_waiting"),
        "schedulableCost": supply.cost("free_while_waiting"),
        "oversizedCards": supply.cards("oversized"),
        "oversizedCost": supply.cost("oversized"),
    }
