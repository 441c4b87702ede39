"""Pure: gives each minute of a run one letter, for what all of its GPUs did."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gpustats.accounting.samples import Floats, Mask
from gpustats.accounting.timeline import Channel, Track

FROZEN_AFTER_MINUTES = 15  # in which nothing on a node changes, after which its exporter is taken to be frozen
WHOLE_MINUTE_SECONDS = 54  # enough for a minute to count as measured
BUSY_ABOVE_SECONDS = 0.05  # of a minute; timelines store tenths


class Minute(StrEnum):
    IDLE = "."
    BUSY = "B"
    POWERED = "P"
    SHARED = "S"
    UNMEASURED = "?"
    NO_POWER = "w"
    FROZEN = "f"


# Where several hold, the first names the minute.
PRECEDENCE = (Minute.BUSY, Minute.POWERED, Minute.SHARED, Minute.UNMEASURED, Minute.NO_POWER, Minute.FROZEN)


@dataclass(frozen=True)
class Gpu:
    """One device, whoever was on it. Arrays are by minute."""

    model: str
    seen_seconds: dict[tuple[str, ...], Floats]  # by the job ids on it
    measured_seconds: Floats
    is_busy: Mask
    means: Floats  # a row for each channel from UTILIZATION on

    @property
    def power(self) -> Floats:
        return np.asarray(self.means[Channel.POWER - Channel.UTILIZATION])


@dataclass(frozen=True)
class Node:
    gpus: list[Gpu]
    is_frozen: Mask


def node(tracks: Iterable[Track], first_minute: int, count: int) -> Node:
    """Returns a node's `count` minutes. They must begin FROZEN_AFTER_MINUTES before any that is to be judged."""
    tracks_by_device = defaultdict(list)
    for track in tracks:
        tracks_by_device[track.device.name].append(track)
    gpus = [_gpu(device_tracks, first_minute, count) for device_tracks in tracks_by_device.values()]
    return Node(gpus, _frozen_minutes(gpus, count))


def _frozen_minutes(gpus: list[Gpu], count: int) -> Mask:
    is_measured = np.zeros(count, bool)
    has_changed = np.zeros(count, bool)
    for gpu in gpus:
        is_measured |= gpu.measured_seconds > 0
        has_changed[1:] |= (np.abs(np.diff(gpu.means)) > 0).any(axis=0)
    has_changed[np.argmax(is_measured)] = True  # the node's first readings
    recent_changes = np.convolve(has_changed, np.ones(FROZEN_AFTER_MINUTES))[:count]
    return np.asarray(recent_changes == 0)


def _gpu(tracks: list[Track], first_minute: int, count: int) -> Gpu:
    """Merges one device's tracks."""
    seen_seconds: dict[tuple[str, ...], Floats] = {}
    measured_seconds = np.zeros(count)
    busy_seconds = np.zeros(count)
    means = np.full((len(Channel) - Channel.UTILIZATION, count), np.nan)
    for track in tracks:
        minutes = track.first_minute - first_minute + np.arange(track.values.shape[1])
        is_inside = (minutes >= 0) & (minutes < count)
        minutes = minutes[is_inside]
        values = track.values[:, is_inside]
        seen_seconds.setdefault(track.job_ids, np.zeros(count))[minutes] += values[Channel.SEEN]
        measured_seconds[minutes] += values[Channel.MEASURED]
        busy_seconds[minutes] += values[Channel.MEASURED] - values[Channel.IDLE]
        means[:, minutes] = np.fmax(means[:, minutes], values[Channel.UTILIZATION :])
    return Gpu(tracks[-1].device.model, seen_seconds, measured_seconds, busy_seconds > BUSY_ABOVE_SECONDS, means)


def letters(raw_id: str, granted: int, nodes: list[Node], count: int, busy_watts: Callable[[str], float]) -> str:
    """Returns a letter for each minute, which is idle only if all the devices that Slurm `granted` were seen to be."""
    flags = {kind: np.zeros(count, bool) for kind in PRECEDENCE}
    devices_measured = np.zeros(count)
    for host in nodes:
        for gpu in host.gpus:
            if not any(raw_id in job_ids for job_ids in gpu.seen_seconds):
                continue
            seen_seconds, is_shared = _time_on(gpu, raw_id, count)
            is_whole = (seen_seconds >= WHOLE_MINUTE_SECONDS) & (gpu.measured_seconds >= WHOLE_MINUTE_SECONDS)
            devices_measured += is_whole
            is_held = np.cumsum(seen_seconds) > 0  # use counts even while the label is lost
            flags[Minute.BUSY] |= is_held & gpu.is_busy
            flags[Minute.POWERED] |= is_held & (gpu.power > busy_watts(gpu.model))
            flags[Minute.SHARED] |= is_shared
            flags[Minute.UNMEASURED] |= (seen_seconds > 0) & ~is_whole
            flags[Minute.NO_POWER] |= is_whole & ~(gpu.power > 0)
            flags[Minute.FROZEN] |= is_whole & host.is_frozen
    flags[Minute.UNMEASURED] |= devices_measured < max(granted, 1)
    return "".join(np.select(list(flags.values()), [kind.value for kind in flags], Minute.IDLE.value))


def _time_on(gpu: Gpu, raw_id: str, count: int) -> tuple[Floats, Mask]:
    """Returns, by minute, the seconds that a job was seen on a device, and whether another job was on it too."""
    seen_seconds = np.zeros(count)
    is_shared = np.zeros(count, bool)
    for job_ids, seconds in gpu.seen_seconds.items():
        if raw_id in job_ids:
            seen_seconds += seconds
            if len(job_ids) > 1:
                is_shared |= seconds > 0
    return seen_seconds, is_shared
