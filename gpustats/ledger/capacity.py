"""Where a cluster's GPU time went, minute by minute."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.accounting.window import Window
from gpustats.ledger import measurement_store
from gpustats.ledger.models import Capacity, CapacityDay
from gpustats.ledger.supply import inventory
from gpustats.ledger.supply.nodes import Names, label_of
from gpustats.lib import times

PARTS = ("busy", "unused", "unlabelled", "free")
BUCKET_LENGTHS_SECONDS = (60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR)


def add(window: Window, kept: list[Measurement]) -> None:
    """Adds a window to its hour, with the measurements of nodes that it did not replace."""
    grid_by_cluster: dict[str, Floats] = defaultdict(lambda: np.zeros((len(PARTS), 60)))  # parts × minutes
    for (cluster, _), node in window.nodes.items():
        grid_by_cluster[cluster] += node.capacity
    edges = _minute_edges(window.hour)
    for measurement in kept:
        parts = as_job(measurement) if measurement.raw_id else as_no_job(measurement)
        parts = parts / len(measurement.job_ids)  # each job on a shared device has a twin of this measurement
        grid_by_cluster[measurement.cluster] += np.outer(parts, _spread(measurement, edges))

    stored = {row.cluster: row for row in Capacity.objects.filter(hour=window.hour)}
    for cluster, grid in grid_by_cluster.items():
        row = stored.get(cluster) or Capacity(hour=window.hour, cluster=cluster, **dict.fromkeys(PARTS, 0))
        _add_to_row(row, grid)
    CapacityDay.forget([window.hour])


def _add_to_row(row: Capacity, grid: Floats) -> None:
    for part, seconds in zip(PARTS, grid.sum(axis=1).tolist(), strict=True):
        setattr(row, part, getattr(row, part) + seconds)
    if row.pk:
        grid = grid + _unpack(row.minutes)
    row.minutes = grid.astype("<f4").tobytes()
    row.save()


def _unpack(minutes: bytes | memoryview) -> Floats:
    return np.frombuffer(minutes, "<f4").reshape(len(PARTS), 60).astype(np.float64)


def _minute_edges(hour: int) -> Floats:
    return hour + 60.0 * np.arange(61, dtype=np.float64)


def as_job(measurement: Measurement) -> Floats:
    """Returns a measurement's GPU-seconds in each of PARTS, if a job held the devices."""
    unused = measurement.gpu_seconds - measurement.busy_seconds
    return np.array([measurement.busy_seconds, unused, 0, 0])


def as_no_job(measurement: Measurement) -> Floats:
    """Returns a measurement's GPU-seconds in each of PARTS, if no job held the devices."""
    unlabelled = measurement.gpu_seconds - measurement.idle_seconds
    return np.array([0, 0, unlabelled, measurement.idle_seconds])


def _spread(measurement: Measurement, edges: Floats) -> Floats:
    """Returns the fraction of a measurement's time that lies between each two edges."""
    return np.diff(np.clip(edges, measurement.first, measurement.last)) / (measurement.last - measurement.first)


def breakdown(edges: Sequence[float], cluster: str | None = None) -> dict[str, Floats]:
    """Returns the GPU-seconds between each two edges, for each part and for `unmeasured`."""
    in_cluster = {} if cluster is None else {"cluster": label_of(cluster)}
    in_range = {"hour__gt": edges[0] - HOUR, "hour__lt": edges[-1], **in_cluster}
    moments = np.array(edges, float)
    grid = np.zeros((len(PARTS), len(edges) - 1))

    # Only the hours that an edge falls in need their minutes read.
    divided_hours = {int(edge) // HOUR * HOUR for edge in edges if edge % HOUR}
    for hour, *sums in Capacity.objects.filter(**in_range).values_list("hour", *PARTS):
        if hour not in divided_hours:
            grid[:, bisect_right(edges, hour) - 1] += sums
    for hour, minutes in Capacity.objects.filter(hour__in=divided_hours, **in_cluster).values_list("hour", "minutes"):
        grid += _minutes_between(moments, hour, _unpack(minutes))

    # Time under the id of a job that had ended was not allocated after all.
    for stale in measurement_store.load(is_stale=True, share__gt=0, **in_range):
        correction = (as_no_job(stale) - as_job(stale)) * stale.share
        grid += np.outer(correction, _spread(stale, moments))

    grid = np.maximum(grid, 0)
    unmeasured = np.maximum(_installed(moments, in_cluster.get("cluster")) - grid.sum(axis=0), 0)
    return dict(zip(PARTS, grid, strict=True)) | {"unmeasured": unmeasured}


def _minutes_between(edges: Floats, hour: int, minutes: Floats) -> list[Floats]:
    """Returns each part's seconds between each two edges. A minute that an edge falls in is divided evenly."""
    minute_edges = _minute_edges(hour)
    running_totals = np.cumsum(np.pad(minutes, ((0, 0), (1, 0))), axis=1)
    return [np.diff(np.interp(edges, minute_edges, running_total)) for running_total in running_totals]


def _installed(edges: Floats, label: str | None) -> Floats:
    """Returns the GPU-seconds that the nodes' cards could have given between each two edges."""
    installed = inventory.between(edges[0], edges[-1], Names()).installed
    return inventory.seconds([cards for cards in installed if label in (None, cards.label)], edges)


def even_edges(start: float, end: float, most: int) -> list[float]:
    """Returns the edges of up to about `most` buckets of a round length: minutes, hours or the site's days."""
    for length in BUCKET_LENGTHS_SECONDS:
        if end - start <= length * most:
            first_round_edge = int(start) // length * length + length
            return [start, *range(first_round_edge, math.ceil(end), length), end]
    *day_starts, _ = times.day_edges(start, end)
    days_per_bucket = math.ceil(len(day_starts) / most)
    return [*day_starts[::days_per_bucket], end]
