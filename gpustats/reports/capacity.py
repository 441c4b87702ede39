"""Where all of a cluster's GPU time went, whether or not a job held it."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from gpustats.accounting import figures
from gpustats.accounting.samples import Floats
from gpustats.ledger import capacity, lock
from gpustats.ledger.consistency import one_state
from gpustats.ledger.supply import by_model
from gpustats.lib import times

MOST_BUCKETS = 180
PARTS = (*capacity.PARTS, "unmeasured")


class Bucket(TypedDict):
    start: str | None
    end: str | None
    busy: float
    unused: float
    unlabelled: float
    free: float
    unmeasured: float
    outOfService: float | None
    freeWhileWaiting: float | None
    nodesReadPct: float | None


class ModelRow(Bucket):
    key: str


class Capacity(TypedDict):
    total: Bucket
    results: list[Bucket | ModelRow]


@dataclass(frozen=True)
class Breakdown:
    """Unrounded GPU-seconds between each two edges, by part: busy, unused, unlabelled, free and unmeasured."""

    edges: list[float]
    seconds: dict[str, Floats]
    # Each of `by_model.LOSSES`, which lie within the parts. NaN is unknown.
    losses: dict[str, Floats] = field(default_factory=dict)
    nodes_read_seconds: Floats | None = None

    @property
    def total_seconds(self) -> float:
        return sum(float(seconds.sum()) for seconds in self.seconds.values())

    def hours(self, part: str) -> float:
        return figures.hours(float(self.seconds[part].sum()))

    def percent(self, part: str) -> float | None:
        return figures.percent(float(self.seconds[part].sum()), self.total_seconds)

    def lost_seconds(self, loss: str, buckets: slice = slice(None)) -> float | None:
        """Returns the seconds of a loss in the time for which it is known, or None if there is no such time."""
        seconds = self.losses[loss][buckets]
        return None if np.isnan(seconds).all() else float(np.nansum(seconds))

    def lost_hours(self, loss: str, buckets: slice) -> float | None:
        seconds = self.lost_seconds(loss, buckets)
        return None if seconds is None else figures.hours(seconds)

    def nodes_read_percent(self, buckets: slice = slice(None)) -> float | None:
        """Returns the part of the time for which Slurm's nodes were being read."""
        if self.nodes_read_seconds is None:
            return None
        length = float(np.diff(self.edges)[buckets].sum())
        return figures.percent(float(self.nodes_read_seconds[buckets].sum()), length)

    def mean_gpus(self, part: str) -> Floats:
        """Returns how many GPUs were in that state during each bucket."""
        bucket_seconds = np.maximum(np.diff(self.edges), 1)
        return np.asarray(self.seconds[part] / bucket_seconds)


@one_state()
def read_breakdown(start: float, end: float, cluster: str | None) -> Breakdown:
    """Returns the parts of all models together, without the losses."""
    edges = _edges(start, end)
    return Breakdown(edges, capacity.breakdown(edges, cluster))


@one_state()
def read_by_model(start: float, end: float, cluster: str | None = None) -> dict[str, Breakdown]:
    """Returns each model's parts and losses. The keys are those of usage and waits by model."""
    edges = _edges(start, end)
    found = by_model.between(edges, cluster)
    return {key: _added_up(edges, found, [key]) for key in found.seconds}


def _edges(start: float, end: float) -> list[float]:
    """Returns even buckets, up to the last whole minute that has been captured."""
    captured_until = lock.state().horizon // 60 * 60
    end = max(min(end, captured_until), start)
    return capacity.even_edges(start, end, MOST_BUCKETS)


def _added_up(edges: list[float], found: by_model.ByModel, keys: list[str]) -> Breakdown:
    def total(name: str) -> Floats:
        return sum((found.seconds[key][name] for key in keys), np.zeros(len(edges) - 1))

    # Slurm tells since when a node has been out, which may be before its nodes were read.
    is_out_known = (found.nodes_read_seconds > 0) | (total("out_of_service") > 0)
    losses = {
        "out_of_service": np.where(is_out_known, total("out_of_service"), np.nan),
        "out_and_free": np.where(is_out_known, total("out_and_free"), np.nan),
        "free_while_waiting": np.where(found.are_waits_known, total("free_while_waiting"), np.nan),
    }
    return Breakdown(edges, {part: total(part) for part in PARTS}, losses, found.nodes_read_seconds)


def _with_exact_parts(breakdown: Breakdown, cluster: str | None) -> Breakdown:
    """Returns all models' breakdown with the parts that were stored by the minute, and the losses within them."""
    parts = capacity.breakdown(breakdown.edges, cluster)
    limits = {"out_of_service": parts["free"] + parts["unmeasured"]}
    losses = {name: np.minimum(lost, limits.get(name, parts["free"])) for name, lost in breakdown.losses.items()}
    return Breakdown(breakdown.edges, parts, losses, breakdown.nodes_read_seconds)


@one_state()
def shape_over_time(start: float, end: float, cluster: str | None, model: str | None) -> Capacity:
    edges = _edges(start, end)
    found = by_model.between(edges, cluster, model)
    breakdown = _added_up(edges, found, list(found.seconds))
    if model is None:
        breakdown = _with_exact_parts(breakdown, cluster)
    bucket_count = len(edges) - 1 if edges[-1] > edges[0] else 0
    buckets = [_bucket(breakdown, slice(index, index + 1)) for index in range(bucket_count)]
    return {"total": _bucket(breakdown), "results": [*buckets]}


@one_state()
def shape_by_model(start: float, end: float, cluster: str | None, model: str | None) -> Capacity:
    """Returns a row for each model, the largest first."""
    edges = _edges(start, end)
    found = by_model.between(edges, cluster, model)
    breakdowns = {key: _added_up(edges, found, [key]) for key in found.seconds}
    keys = sorted(breakdowns, key=lambda key: breakdowns[key].total_seconds, reverse=True)
    rows: list[ModelRow] = [{"key": key, **_bucket(breakdowns[key])} for key in keys]
    return {"total": _bucket(_added_up(edges, found, keys)), "results": [*rows]}


def columns(is_by_model: bool) -> list[str]:
    """Returns the names of the CSV's columns."""
    names = list(Bucket.__annotations__)
    return ["key", *names] if is_by_model else names


def _bucket(breakdown: Breakdown, buckets: slice = slice(None)) -> Bucket:
    def hours(part: str) -> float:
        return figures.hours(float(breakdown.seconds[part][buckets].sum()))

    return {
        "start": times.iso(breakdown.edges[:-1][buckets][0]),
        "end": times.iso(breakdown.edges[1:][buckets][-1]),
        "busy": hours("busy"),
        "unused": hours("unused"),
        "unlabelled": hours("unlabelled"),
        "free": hours("free"),
        "unmeasured": hours("unmeasured"),
        "outOfService": breakdown.lost_hours("out_of_service", buckets),
        "freeWhileWaiting": breakdown.lost_hours("free_while_waiting", buckets),
        "nodesReadPct": breakdown.nodes_read_percent(buckets),
    }
