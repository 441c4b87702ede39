"""Pure: gives each minute of a run one letter, for what all of its GPUs did."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gpustats.accounting.samples import Floats, Mask
from gpustats.accounting.timeline import Channel, Track

STILL = 15  # minutes in which nothing on a node changes, after which its exporter is taken to be frozen
WHOLE = 54  # seconds that make a minute measured


class Minute(StrEnum):
    IDLE = "."
    BUSY = "B"
    POWERED = "P"
    SHARED = "S"
    UNMEASURED = "?"
    NO_POWER = "w"
    FROZEN = "f"


@dataclass(frozen=True)
class Gpu:
    """One device, whoever was on it. Arrays are by minute."""

    model: str
    seen: dict[tuple[str, ...], Floats]  # seconds, by the job ids on it
    measured: Floats
    is_busy: Mask
    means: Floats  # utilization, memory, power, temperature, tensor

    @property
    def power(self) -> Floats:
        return np.asarray(self.means[Channel.POWER - Channel.UTILIZATION])


@dataclass(frozen=True)
class Node:
    gpus: list[Gpu]
    is_frozen: Mask


def node(tracks: Iterable[Track], first: int, count: int) -> Node:
    """`first` must lie STILL minutes before any minute that is to be judged."""
    by_name = defaultdict(list)
    for track in tracks:
        by_name[track.device.name].append(track)
    gpus = [_gpu(own, first, count) for own in by_name.values()]
    changed = np.zeros(count, bool)
    changed[np.argmax(sum((gpu.measured for gpu in gpus), np.zeros(count)) > 0)] = True  # its first readings
    for gpu in gpus:
        changed[1:] |= (np.abs(np.diff(gpu.means)) > 0).any(axis=0)
    return Node(gpus, np.convolve(changed, np.ones(STILL))[:count] == 0)


def _gpu(tracks: list[Track], first: int, count: int) -> Gpu:
    tenants = list(dict.fromkeys(track.job_ids for track in tracks))
    places = [
        (track.first_minute - first + step, tenants.index(track.job_ids))
        for track in tracks
        for step in range(track.values.shape[1])
    ]
    minute, tenant = np.array(places).T
    values = np.concatenate([track.values for track in tracks], axis=1)
    inside = (minute >= 0) & (minute < count)
    minute, tenant, values = minute[inside], tenant[inside], values[:, inside]

    def total(seconds: Floats) -> Floats:
        return np.bincount(minute, seconds, count).astype(np.float64)

    means = np.full((count, len(Channel) - Channel.UTILIZATION), np.nan)
    np.fmax.at(means, minute, values[Channel.UTILIZATION :].T)
    seen = {job_ids: total(values[Channel.SEEN] * (tenant == index)) for index, job_ids in enumerate(tenants)}
    is_busy = total(values[Channel.MEASURED] - values[Channel.IDLE]) > 0.05
    return Gpu(tracks[-1].device.model, seen, total(values[Channel.MEASURED]), is_busy, means.T)


def letters(raw_id: str, granted: int, nodes: list[Node], count: int, busy_watts: Callable[[str], float]) -> str:
    """`granted` is Slurm's count of the run's devices: a minute is idle only if that many were seen to be."""
    # The first that holds names the minute.
    kinds = (Minute.BUSY, Minute.POWERED, Minute.SHARED, Minute.UNMEASURED, Minute.NO_POWER, Minute.FROZEN)
    flags = {kind: np.zeros(count, bool) for kind in kinds}
    measured = np.zeros(count)
    for gpu, is_frozen in ((gpu, one.is_frozen) for one in nodes for gpu in one.gpus):
        own = {job_ids: seconds for job_ids, seconds in gpu.seen.items() if raw_id in job_ids}
        if not own:
            continue
        seen = sum(own.values(), np.zeros(count))
        is_whole = (seen >= WHOLE) & (gpu.measured >= WHOLE)
        measured += is_whole
        held = np.cumsum(seen) > 0  # use counts even while the label is lost
        flags[Minute.BUSY] |= held & gpu.is_busy
        flags[Minute.POWERED] |= held & (gpu.power > busy_watts(gpu.model))
        flags[Minute.SHARED] |= sum((own[job_ids] for job_ids in own if len(job_ids) > 1), np.zeros(count)) > 0
        flags[Minute.UNMEASURED] |= (seen > 0) & ~is_whole
        flags[Minute.NO_POWER] |= is_whole & ~(gpu.power > 0)
        flags[Minute.FROZEN] |= is_whole & is_frozen
    flags[Minute.UNMEASURED] |= measured < max(granted, 1)
    return "".join(np.select(list(flags.values()), [kind.value for kind in kinds], Minute.IDLE.value))
