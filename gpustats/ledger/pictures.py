"""A large job's timeline in a few hundred points. It is stored with its review, to spare its page every minute."""

import io
import math
from dataclasses import replace

import numpy as np
import orjson

from gpustats.accounting.devices import Device
from gpustats.accounting.grid import coarsened
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import timelines
from gpustats.ledger.models import Job, Review, XidEvent
from gpustats.ledger.timelines import DeviceSeries, JobTimeline

MOST_POINTS = 480
MOST_CELLS = 30_000  # devices × points
FEWEST_POINTS = 24
LARGE_FROM_SECONDS = 200 * HOUR  # of all its devices' time. Its picture is then a small part of what it has stored


def is_large(job: Job) -> bool:
    return job.device_seconds >= LARGE_FROM_SECONDS and not job.is_part


def _most_points(job: Job) -> int:
    return min(max(MOST_CELLS // max(job.gpu_count, 1), FEWEST_POINTS), MOST_POINTS)


def pack(job: Job, timeline: JobTimeline) -> bytes | None:
    """Returns the stored form of a job's picture, or None if it is too small to need one."""
    if not is_large(job):
        return None
    values = timeline.values
    buckets_per_point = math.ceil(values.shape[2] / _most_points(job))
    head = {
        "first_minute": timeline.first_minute,
        "step": timeline.step * buckets_per_point,
        "devices": [[*series.device, series.memory_mib] for series in timeline.devices],
        "xids": [xid.id for xid in timeline.xids],
    }
    packed = io.BytesIO()
    points = coarsened(values, buckets_per_point).astype("<f4")
    np.savez_compressed(packed, head=np.frombuffer(orjson.dumps(head), np.uint8), values=points)
    return packed.getvalue()


def _unpack(packed: bytes) -> JobTimeline:
    with np.load(io.BytesIO(packed)) as arrays:
        head = orjson.loads(arrays["head"].tobytes())
        values = arrays["values"].astype(float)
    devices = []
    for (*device_fields, memory_mib), of_device in zip(head["devices"], values, strict=True):
        devices.append(DeviceSeries(Device(*device_fields), memory_mib, of_device))
    xids = list(XidEvent.objects.filter(id__in=head["xids"]).order_by("time"))
    return JobTimeline(head["first_minute"], head["step"], devices, xids)


def of_job(job: Job) -> JobTimeline:
    """Returns a job's timeline up to now, in about as many points as its page shows."""
    stored = None
    if is_large(job):
        stored = Review.objects.filter(job=job, is_due=False).values_list("picture", "until").first()
    packed, reviewed_until = stored or (None, None)
    if packed is None:
        return timelines.of_job(job, _most_points(job))
    picture = _unpack(bytes(packed))
    if job.is_complete and reviewed_until == job.last_seen:
        return picture
    return _brought_up_to_date(job, picture, reviewed_until or 0)


def _brought_up_to_date(job: Job, picture: JobTimeline, reviewed_until: float) -> JobTimeline:
    """Reads again from the point in which the review ended."""
    kept = max(int(reviewed_until // 60) - picture.first_minute, 0) // picture.step
    since = picture.first_minute + kept * picture.step
    later = timelines.since(job, since, picture.step)
    earlier_by_device = {series.device: series for series in picture.devices}
    if {series.device for series in later.devices} != earlier_by_device.keys():
        return timelines.of_job(job, _most_points(job))  # its devices have changed, as after a requeue
    devices = []
    for series in later.devices:
        earlier_values = earlier_by_device[series.device].values[:, :kept]
        devices.append(replace(series, values=np.concatenate([earlier_values, series.values], axis=1)))
    xids = [xid for xid in picture.xids if xid.time < since * 60]
    xids += [xid for xid in later.xids if xid.time >= since * 60]
    return replace(picture, devices=devices, xids=xids)
