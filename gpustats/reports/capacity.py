"""Where all of a cluster's GPU time went, whether or not a job held it."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from gpustats.accounting import figures
from gpustats.accounting.samples import Floats
from gpustats.ledger import capacity, lock
from gpustats.ledger.consistency import one_state
from gpustats.lib import times

MOST_BUCKETS = 180


class Bucket(TypedDict):
    start: str | None
    end: str | None
    busy: float
    unused: float
    unlabelled: float
    free: float
    unmeasured: float


class Capacity(TypedDict):
    total: Bucket
    results: list[Bucket]


@dataclass(frozen=True)
class Breakdown:
    """Unrounded GPU-seconds between each two edges, by part: busy, unused, unlabelled, free and unmeasured."""

    edges: list[float]
    seconds: dict[str, Floats]

    @property
    def total_seconds(self) -> float:
        return sum(float(seconds.sum()) for seconds in self.seconds.values())

    def hours(self, part: str) -> float:
        return figures.hours(float(self.seconds[part].sum()))

    def percent(self, part: str) -> float | None:
        return figures.percent(float(self.seconds[part].sum()), self.total_seconds)

    def mean_gpus(self, part: str) -> Floats:
        """Returns how many GPUs were in that state during each bucket."""
        bucket_seconds = np.maximum(np.diff(self.edges), 1)
        return np.asarray(self.seconds[part] / bucket_seconds)


@one_state()
def read_breakdown(start: float, end: float, cluster: str | None) -> Breakdown:
    """Returns the range in even buckets, up to the last whole minute that has been captured."""
    captured_until = lock.state().horizon // 60 * 60
    end = max(min(end, captured_until), start)
    edges = capacity.even_edges(start, end, MOST_BUCKETS)
    return Breakdown(edges, capacity.breakdown(edges, cluster))


def capacity_shape(breakdown: Breakdown) -> Capacity:
    bucket_count = len(breakdown.edges) - 1
    buckets = []
    if breakdown.edges[-1] > breakdown.edges[0]:
        buckets = [_bucket(breakdown, index, index + 1) for index in range(bucket_count)]
    return {"total": _bucket(breakdown, 0, bucket_count), "results": buckets}


def _bucket(breakdown: Breakdown, first_edge: int, last_edge: int) -> Bucket:
    def hours(part: str) -> float:
        return figures.hours(float(breakdown.seconds[part][first_edge:last_edge].sum()))

    return {
        "start": times.iso(breakdown.edges[first_edge]),
        "end": times.iso(breakdown.edges[last_edge]),
        "busy": hours("busy"),
        "unused": hours("unused"),
        "unlabelled": hours("unlabelled"),
        "free": hours("free"),
        "unmeasured": hours("unmeasured"),
    }
