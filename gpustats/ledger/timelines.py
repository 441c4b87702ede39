"""What each of a job's devices did, from the stored timelines."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gpustats.accounting.devices import Device
from gpustats.accounting.grid import MEANS, Grid
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track
from gpustats.ledger import measurement_store
from gpustats.ledger.models import Job, XidEvent

SLACK = 300
ROUNDING = 0.0005  # seconds; times are whole milliseconds, held as floats
MOST_CELLS = 500_000  # devices × buckets of one job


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
        buckets = self.devices[0].values.shape[1] if self.devices else 0
        return [(self.first_minute + index * self.step) * 60 for index in range(buckets)]


def of_job(job: Job, most_buckets: int) -> JobTimeline:
    return of_jobs([job], most_buckets)[job.id]


def of_jobs(jobs: list[Job], most_buckets: int) -> dict[int, JobTimeline]:
    """Reads an hour at a time, so that memory follows the result and not the jobs' length."""
    builders = {job.id: _Builder(job, most_buckets) for job in jobs}
    by_hour = defaultdict(list)
    for one in measurement_store.load(job_id__in=list(builders)):
        by_hour[one.hour].append(one)
    xids = defaultdict(list)
    for xid in XidEvent.objects.filter(time__gte=min(by_hour, default=0), time__lt=max(by_hour, default=0) + HOUR):
        xids[xid.cluster, xid.node, xid.time // HOUR * HOUR].append(xid)
    for hour, measured in sorted(by_hour.items()):
        tracks = measurement_store.tracks((one.node for one in measured), hour, hour + HOUR)
        for one in measured:
            place = one.cluster, one.node, hour
            builders[one.job_id or 0].add(one, tracks.get(place, []), xids.get(place, []))
    return {job_id: builder.finish() for job_id, builder in builders.items()}


class _Builder:
    def __init__(self, job: Job, most_buckets: int) -> None:
        start, end = job.first_seen or job.start, job.last_seen or job.end
        # An outage at either end of the job is a gap to show; capture's lag and a scrape's delay are not.
        if start - job.start > SLACK:
            start = job.start
        if job.end - end > SLACK:
            end = job.end
        self.first = int(start // 60)
        self.minutes = max(math.ceil(end / 60) - self.first, 1)
        buckets = max(min(most_buckets, MOST_CELLS // max(job.gpu_count, 1)), 1)
        self.step = math.ceil(self.minutes / buckets)
        self.grids: dict[tuple[str, str], Grid] = defaultdict(lambda: Grid(self.first, self.minutes, self.step))
        self.latest: dict[tuple[str, str], tuple[Device, int | None]] = {}
        self.first_seen = job.first_seen or job.start
        self.xids: dict[tuple[float, str, str, int], XidEvent] = {}

    def add(self, one: Measurement, tracks: list[Track], xids: list[XidEvent]) -> None:
        job_ids = one.job_ids
        own = [track for track in tracks if track.job_ids == job_ids and track.device.model == one.model]
        is_cut = sum(track.values[Channel.SEEN].sum() for track in own) > one.seen_seconds + 10 * len(one.spans)
        for track in own:
            key = one.node, track.device.name
            self.grids[key].add(_clipped(track, one) if is_cut else track)
            self.latest[key] = track.device, track.memory_mib or self.latest.get(key, (None, None))[1]
        for xid in xids:
            # The error came before the sample that shows it, so a job's very first sample shows another job's.
            if xid.time > self.first_seen + ROUNDING and _was_on_device(one, xid):
                # One error of a card can show on each of its instances.
                self.xids.setdefault((xid.time, xid.node, xid.gpu, xid.code), xid)

    def finish(self) -> JobTimeline:
        devices = [DeviceSeries(*self.latest[key], grid.values()) for key, grid in self.grids.items()]
        seen = [series for series in devices if series.values[Channel.SEEN].any()]
        xids = sorted(self.xids.values(), key=lambda xid: xid.time)
        return JobTimeline(self.first, self.step, sorted(seen, key=lambda series: series.device.order), xids)


def _was_on_device(measurement: Measurement, xid: XidEvent) -> bool:
    """An error of the whole card is that of every instance on it."""
    for name, start, end in measurement.stretches():
        gpu, _, instance = name.partition(".")
        if gpu == xid.gpu and xid.instance in ("", instance) and start - ROUNDING <= xid.time <= end + ROUNDING:
            return True
    return False


def _clipped(track: Track, one: Measurement) -> Track:
    """A measurement that was cut at the end of a run has only part of the track."""
    edges = 60.0 * (track.first_minute + np.arange(track.values.shape[1] + 1))
    inside = np.diff(np.clip(edges, one.first, one.last))
    values = track.values.copy()
    values[:MEANS] *= np.minimum(inside / np.maximum(values[Channel.SEEN], 0.1), 1)
    return replace(track, values=values)
