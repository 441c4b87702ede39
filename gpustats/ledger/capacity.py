"""Where a cluster's GPU time went, minute by minute."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.accounting.window import Window
from gpustats.ledger import lock, measurement_store
from gpustats.ledger.models import Capacity, Job, Node
from gpustats.lib import times

PARTS = ("busy", "unused", "unlabelled", "free")
RETIRED_AFTER = 7 * 24 * HOUR  # until then, a silent node is unmeasured capacity


def add(window: Window, kept: list[Measurement]) -> None:
    """Adds a window to its hour, with the measurements of nodes that it did not replace."""
    minutes: dict[str, Floats] = defaultdict(lambda: np.zeros((len(PARTS), 60)))
    for (cluster, _), node in window.nodes.items():
        minutes[cluster] += node.capacity
    edges = window.hour + 60.0 * np.arange(61)
    for one in kept:
        parts = _as_job(one) if one.raw_id else _as_no_job(one)
        minutes[one.cluster] += np.outer(parts / len(one.job_ids), _spread(one, edges))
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


def breakdown(edges: Sequence[float], cluster: str | None = None) -> dict[str, Floats]:
    """GPU-seconds between each two edges, for each part and for `unmeasured`."""
    scope = {} if cluster is None else {"cluster": label_of(cluster)}
    moments = np.array(edges, float)
    in_range = {"hour__gt": edges[0] - HOUR, "hour__lt": edges[-1], **scope}
    grid = np.zeros((len(PARTS), len(edges) - 1))
    divided = {int(edge) // HOUR * HOUR for edge in edges if edge % HOUR}
    for hour, *sums in Capacity.objects.filter(**in_range).values_list("hour", *PARTS):
        if hour not in divided:
            grid[:, bisect_right(edges, hour) - 1] += sums
    for hour, minutes in Capacity.objects.filter(hour__in=divided, **scope).values_list("hour", "minutes"):
        totals = np.cumsum(np.pad(_unpack(minutes), ((0, 0), (1, 0))), axis=1)
        grid += [np.diff(np.interp(moments, hour + 60 * np.arange(61), total)) for total in totals]
    # Time under the id of a job that had ended was not allocated after all.
    for one in measurement_store.load(is_stale=True, share__gt=0, **in_range):
        grid += np.outer((_as_no_job(one) - _as_job(one)) * one.share, _spread(one, moments))
    grid = np.maximum(grid, 0)
    unmeasured = np.maximum(_installed(moments, scope) - grid.sum(axis=0), 0)
    return dict(zip(PARTS, grid, strict=True)) | {"unmeasured": unmeasured}


def _installed(edges: Floats, scope: dict[str, str]) -> Floats:
    seconds, horizon = np.zeros(len(edges) - 1), lock.state().horizon
    for node, is_replaced in nodes(**scope):
        until = node.last_seen if is_replaced else min(node.last_seen + RETIRED_AFTER, horizon)
        seconds += node.cards * np.diff(np.clip(edges, node.first_seen, until))
    return seconds


def nodes(**scope: str) -> list[tuple[Node, bool]]:
    """Each with whether its cards have since been seen under another name."""
    found = list(Node.objects.filter(**scope).order_by("last_seen"))
    latest = {node.uuid: node for node in found}
    return [(node, bool(node.uuid) and latest[node.uuid].first_seen > node.first_seen) for node in found]


def label_of(cluster: str) -> str:
    """A cluster that only Slurm names has series with another label, or none."""
    if Node.objects.filter(cluster=cluster).exists():
        return cluster
    label = Job.objects.filter(cluster=cluster).exclude(last_seen=None).values_list("label", flat=True).last()
    return cluster if label is None else label


def even_edges(start: float, end: float, most: int) -> list[float]:
    """At most about `most` buckets of a round length: minutes, hours or the site's days."""
    for step in (60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR):
        if end - start <= step * most:
            return [start, *range(int(start) // step * step + step, math.ceil(end), step), end]
    *days, _ = times.day_edges(start, end)
    return [*days[:: math.ceil(len(days) / most)], end]
