"""What each of a job's devices did, from the stored timelines."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpustats.accounting.devices import Device
from gpustats.accounting.grid import MEANS, Grid
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track
from gpustats.ledger import bulk, measurement_store
from gpustats.ledger.models import Job, XidEvent

SHORTEST_OUTAGE_SECONDS = 300
ROUNDING_SECONDS = 0.0005  # times are whole milliseconds, held as floats
MOST_CELLS = 500_000  # devices × buckets of one job
NODE_HOURS_AT_ONCE = 128


@dataclass(frozen=True)
class DeviceSeries:
    device: Device
    memory_mib: int | None
    values: Floats  # channels × buckets


@dataclass(frozen=True)
class JobTimeline:
    first_minute: int
    step: int  # minutes a bucket
    devices: list[DeviceSeries]  # none once the timelines are pruned
    xids: list[XidEvent]

    @property
    def values(self) -> Floats:
        """Devices × channels × buckets."""
        return np.stack([series.values for series in self.devices])

    @property
    def times(self) -> list[int]:
        """The start of each bucket."""
        buckets = self.devices[0].values.shape[1] if self.devices else 0
        return [(self.first_minute + index * self.step) * 60 for index in range(buckets)]


def of_job(job: Job, most_buckets: int) -> JobTimeline:
    return of_jobs([job], most_buckets)[job.id]


def of_jobs(jobs: list[Job], most_buckets: int) -> dict[int, JobTimeline]:
    """Returns timelines by our id."""
    builders = {job.id: _Builder(job, *_layout(job, most_buckets)) for job in jobs}
    _fill(builders, first_hour=0)
    return {job_id: builder.finish() for job_id, builder in builders.items()}


def since(job: Job, first_minute: int, step: int) -> JobTimeline:
    """Returns the end of a job's timeline, from a minute since the epoch."""
    builder = _Builder(job, first_minute, step)
    _fill({job.id: builder}, first_hour=first_minute * 60 // HOUR * HOUR)
    return builder.finish()


def _fill(builders: dict[int, "_Builder"], first_hour: int) -> None:
    """Reads a few hours at a time, so that memory does not grow with the jobs' length."""
    measurements_by_hour = defaultdict(list)
    for measurement in measurement_store.load(job_id__in=list(builders), hour__gte=first_hour):
        if builders[measurement.job_id or 0].job.has_run(measurement.run_id):
            measurements_by_hour[measurement.hour].append(measurement)
    xids = _xids_by_node_hour(min(measurements_by_hour, default=0), max(measurements_by_hour, default=0) + HOUR)

    for measurements in _in_batches(measurements_by_hour):
        nodes = (measurement.node for measurement in measurements)
        tracks = measurement_store.tracks(nodes, measurements[0].hour, measurements[-1].hour + HOUR)
        for measurement in measurements:
            node_hour = measurement.cluster, measurement.node, measurement.hour
            builder = builders[measurement.job_id or 0]
            builder.add_tracks(measurement, tracks.get(node_hour, []))
            builder.add_xids(measurement, xids.get(node_hour, []))


def _in_batches(measurements_by_hour: dict[int, list[Measurement]]) -> Iterator[list[Measurement]]:
    """Yields some nodes of one hour, or the same nodes of hours that follow each other. The oldest come first."""
    batch: list[Measurement] = []
    batch_nodes: list[str] = []
    node_hours = 0
    for hour, measurements in sorted(measurements_by_hour.items()):
        by_node = defaultdict(list)
        for measurement in measurements:
            by_node[measurement.node].append(measurement)
        for nodes in bulk.batches(sorted(by_node), NODE_HOURS_AT_ONCE):
            follows_on = nodes == batch_nodes and hour == batch[-1].hour + HOUR
            if batch and (not follows_on or node_hours >= NODE_HOURS_AT_ONCE):
                yield batch
                batch = []
                node_hours = 0
            batch += [measurement for node in nodes for measurement in by_node[node]]
            batch_nodes = nodes
            node_hours += len(nodes)
    if batch:
        yield batch


def _xids_by_node_hour(start: int, end: int) -> dict[tuple[str, str, float], list[XidEvent]]:
    xids = defaultdict(list)
    for xid in XidEvent.objects.filter(time__gte=start, time__lt=end):
        hour = xid.time // HOUR * HOUR
        xids[xid.cluster, xid.node, hour].append(xid)
    return xids


def _shown_range(job: Job) -> tuple[float, float]:
    """Returns the start and end of a job's timeline.

    An outage at either end of the job is a gap to show. Capture's lag and a scrape's delay are not.
    """
    start = job.first_seen or job.start
    if start - job.start > SHORTEST_OUTAGE_SECONDS:
        start = job.start
    end = job.last_seen or job.end
    if job.end - end > SHORTEST_OUTAGE_SECONDS:
        end = job.end
    return start, end


def _layout(job: Job, most_buckets: int) -> tuple[int, int]:
    """Returns the first minute of a job's timeline, and the minutes in each bucket."""
    start, end = _shown_range(job)
    first_minute = int(start // 60)
    minutes = max(math.ceil(end / 60) - first_minute, 1)
    buckets_that_fit = MOST_CELLS // max(job.gpu_count, 1)
    buckets = max(min(most_buckets, buckets_that_fit), 1)
    return first_minute, math.ceil(minutes / buckets)


class _Builder:
    """Gathers one job's timeline from its measurements."""

    def __init__(self, job: Job, first_minute: int, step: int) -> None:
        self.job = job
        self.first_seen = job.first_seen or job.start
        self.first_minute = first_minute
        self.step = step
        _, end = _shown_range(job)
        minutes = max(math.ceil(end / 60) - first_minute, 1)

        # These three go by node and device name.
        self.grids: dict[tuple[str, str], Grid] = defaultdict(lambda: Grid(self.first_minute, minutes, self.step))
        self.devices: dict[tuple[str, str], Device] = {}
        self.memory_mib: dict[tuple[str, str], int] = {}

        self.xids: dict[tuple[float, str, str, int], XidEvent] = {}

    def add_tracks(self, measurement: Measurement, node_tracks: list[Track]) -> None:
        job_ids = measurement.job_ids
        tracks = [
            track for track in node_tracks if track.job_ids == job_ids and track.device.model == measurement.model
        ]
        tracked_seconds = sum(track.values[Channel.SEEN].sum() for track in tracks)
        rounding_allowance = 10 * len(measurement.spans)
        is_cut = tracked_seconds > measurement.seen_seconds + rounding_allowance
        for track in tracks:
            key = measurement.node, track.device.name
            self.grids[key].add(_clipped(track, measurement) if is_cut else track)
            self.devices[key] = track.device
            if track.memory_mib:
                self.memory_mib[key] = track.memory_mib

    def add_xids(self, measurement: Measurement, node_xids: list[XidEvent]) -> None:
        for xid in node_xids:
            # The error came before the sample that shows it, so a job's very first sample shows another job's.
            if xid.time > self.first_seen + ROUNDING_SECONDS and _was_on_device(measurement, xid):
                # One error of a card can show on each of its instances.
                self.xids.setdefault((xid.time, xid.node, xid.gpu, xid.code), xid)

    def finish(self) -> JobTimeline:
        devices = []
        for key, grid in self.grids.items():
            values = grid.values()
            if values[Channel.SEEN].any():
                devices.append(DeviceSeries(self.devices[key], self.memory_mib.get(key), values))
        devices.sort(key=lambda series: series.device.order)
        xids = sorted(self.xids.values(), key=lambda xid: xid.time)
        return JobTimeline(self.first_minute, self.step, devices, xids)


def _was_on_device(measurement: Measurement, xid: XidEvent) -> bool:
    """Returns whether an error hit one of a measurement's devices. That of a whole card hits every instance on it."""
    for device, start, end in measurement.stretches():
        gpu, _, instance = device.partition(".")
        is_same_device = gpu == xid.gpu and xid.instance in ("", instance)
        if is_same_device and start - ROUNDING_SECONDS <= xid.time <= end + ROUNDING_SECONDS:
            return True
    return False


def _clipped(track: Track, measurement: Measurement) -> Track:
    """Returns the part of a track that belongs to a measurement which was cut at the end of a run."""
    minute_edges = 60.0 * (track.first_minute + np.arange(track.values.shape[1] + 1))
    seconds_inside = np.diff(np.clip(minute_edges, measurement.first, measurement.last))
    part_inside = np.minimum(seconds_inside / np.maximum(track.values[Channel.SEEN], 0.1), 1)
    values = track.values.copy()
    values[:MEANS] *= part_inside  # the channels before the means count seconds
    return replace(track, values=values)
