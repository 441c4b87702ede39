"""What each of a job's devices did, from the stored timelines."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gpustats.accounting import timeline
from gpustats.accounting.devices import Device
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.ledger import rows
from gpustats.ledger.models import Job, XidEvent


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


def of_job(job: Job, most_buckets: int) -> JobTimeline:
    measured = rows.load(job_id=job.id)
    start, end = job.first_seen or job.start, job.last_seen or job.start
    tracks = rows.tracks((one.node for one in measured), start, end)
    return assemble(measured, tracks, list(XidEvent.objects.filter(time__range=(start, end))), most_buckets)


def assemble(measured: list[Measurement], tracks: rows.Tracks, xids: list[XidEvent], most_buckets: int) -> JobTimeline:
    first = int(min((one.first for one in measured), default=0) // 60)
    minutes = int(-(-max((one.last for one in measured), default=60) // 60)) - first
    step = -(-minutes // most_buckets)
    by_device: dict[tuple[str, str], list[timeline.Track]] = defaultdict(list)
    for one in measured:
        job_ids = tuple(one.sharers.split(",")) if one.sharers else (one.raw_id,)
        for track in tracks.get((one.cluster, one.node, one.hour), ()):
            if track.job_ids == job_ids and track.device.model == one.model:
                by_device[one.node, track.device.name].append(_clipped(track, one))
    devices = [
        DeviceSeries(own[-1].device, own[-1].memory_mib, timeline.combine(own, first, minutes, step))
        for own in by_device.values()
    ]
    own_xids = [xid for xid in xids if any(_happened_in(xid, one) for one in measured)]
    return JobTimeline(first, step, sorted(devices, key=lambda series: series.device.order), own_xids)


def _clipped(track: timeline.Track, one: Measurement) -> timeline.Track:
    """A measurement that was cut at the end of a run has only part of the track."""
    if one.first == one.hour and one.last == one.hour + HOUR:
        return track
    edges = 60.0 * (track.first_minute + np.arange(track.values.shape[1] + 1))
    inside = np.diff(np.clip(edges, one.first, one.last))
    seen = track.values[timeline.Channel.SEEN]
    values = track.values.copy()
    values[: timeline.Channel.UTILIZATION] *= np.minimum(inside / np.maximum(seen, 0.1), 1)
    return replace(track, values=values)


def _happened_in(xid: XidEvent, one: Measurement) -> bool:
    if (xid.cluster, xid.node) != (one.cluster, one.node):
        return False
    return any(name.partition(".")[0] == xid.gpu and start <= xid.time < end for name, start, end in one.stretches())
