"""Where a cluster's GPU time went, minute by minute."""

from collections import defaultdict

import numpy as np

from gpustats.accounting.measurements import Measurement
from gpustats.accounting.samples import Floats
from gpustats.accounting.window import Window
from gpustats.ledger.models import Capacity

PARTS = ("busy", "unused", "unlabelled", "free")


def add(window: Window, kept: list[Measurement]) -> None:
    """Adds a window to its hour, with the measurements of nodes that it did not replace."""
    minutes: dict[str, Floats] = defaultdict(lambda: np.zeros((len(PARTS), 60)))
    for (cluster, _), node in window.nodes.items():
        minutes[cluster] += node.capacity
    edges = window.hour + 60.0 * np.arange(61)
    for one in kept:
        parts = _as_job(one) if one.raw_id else _as_no_job(one)
        minutes[one.cluster] += np.outer(parts / (one.sharers.count(",") + 1), _spread(one, edges))
    stored = {row.cluster: row for row in Capacity.objects.filter(hour=window.hour)}
    for cluster, grid in minutes.items():
        row = stored.get(cluster) or Capacity(hour=window.hour, cluster=cluster, **dict.fromkeys(PARTS, 0))
        for name, seconds in zip(PARTS, grid.sum(axis=1).tolist(), strict=True):
            setattr(row, name, getattr(row, name) + seconds)
        row.minutes = (grid + _unpack(row.minutes) if row.pk else grid).astype("<f4").tobytes()
        row.save()


def _unpack(minutes: bytes | memoryview) -> Floats:
    return np.frombuffer(minutes, "<f4").reshape(len(PARTS), 60).astype(np.float64)


def _as_job(one: Measurement) -> Floats:
    return np.array([one.busy_seconds, one.gpu_seconds - one.busy_seconds, 0, 0])


def _as_no_job(one: Measurement) -> Floats:
    return np.array([0, 0, one.gpu_seconds - one.idle_seconds, one.idle_seconds])


def _spread(one: Measurement, edges: Floats) -> Floats:
    return np.diff(np.clip(edges, one.first, one.last)) / (one.last - one.first)
