"""The part of a job that no finding has claimed yet."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from gpustats.accounting import contradictions, gpu_models
from gpustats.accounting.devices import Device
from gpustats.accounting.measurements import IDLE_BELOW
from gpustats.accounting.samples import Floats, Ints, Mask
from gpustats.accounting.timeline import Channel

DOUBTFUL_WATTS = 200  # few cards draw this much at rest


@dataclass(frozen=True)
class Activity:
    """Arrays are devices × buckets. Devices and buckets of which nothing was measured are left out."""

    devices: list[Device]
    memory_mib: list[int | None]
    times: Floats  # of each bucket's start
    seconds: Floats
    idle_seconds: Floats
    use: Floats  # percent; 0 where `seconds` is

    @staticmethod
    def of(
        devices: list[Device], memory_mib: list[int | None], times: Floats, values: Floats, from_engine: bool
    ) -> "Activity":
        seconds, use = values[:, Channel.MEASURED], np.nan_to_num(values[:, Channel.UTILIZATION])
        # Timelines stored by 0.1.0 hold readings that stuck at 0, so the rule for samples is applied here too.
        limits = [[_doubtful_watts(device, from_engine)] for device in devices]
        seconds = np.where((use < IDLE_BELOW) & (values[:, Channel.POWER] > limits), 0, seconds)
        idle = np.minimum(values[:, Channel.IDLE], seconds)
        activity = Activity(devices, memory_mib, times, seconds, idle, use * (seconds > 0))
        return activity.only(np.asarray(seconds.any(axis=1)))

    def only(self, chosen: Mask) -> "Activity":
        indices = np.flatnonzero(chosen).tolist()
        devices, memory = [self.devices[i] for i in indices], [self.memory_mib[i] for i in indices]
        kept = Activity(devices, memory, self.times, self.seconds[chosen], self.idle_seconds[chosen], self.use[chosen])
        return kept.during(np.flatnonzero(kept.seconds.any(axis=0)))

    def during(self, buckets: slice | Ints) -> "Activity":
        arrays = (self.times, self.seconds, self.idle_seconds, self.use)
        return Activity(self.devices, self.memory_mib, *(array[..., buckets] for array in arrays))

    @cached_property
    def wall(self) -> Floats:
        """The measured seconds of each bucket."""
        return np.asarray(self.seconds.max(axis=0, initial=0))

    @cached_property
    def duration(self) -> float:
        return float(self.wall.sum())

    @cached_property
    def card_seconds(self) -> Floats:
        return np.asarray(self.seconds * [[device.fraction] for device in self.devices])

    @cached_property
    def wasted(self) -> float:
        return float((self.card_seconds * (1 - self.use / 100)).sum())

    @cached_property
    def mean(self) -> float:
        return float((self.use * self.seconds).sum() / max(self.seconds.sum(), 1e-9))

    @cached_property
    def device_means(self) -> Floats:
        return np.asarray((self.use * self.seconds).sum(axis=1) / np.maximum(self.seconds.sum(axis=1), 1e-9))

    def names(self, chosen: Mask) -> str:
        """Such as "GPUs 1-3", with the nodes if the job has several."""
        by_node = defaultdict(list)
        for index in np.flatnonzero(chosen).tolist():
            by_node[self.devices[index].node].append(self.devices[index].name)
        if len(by_node) > 3:
            return f"{chosen.sum()} GPUs on {len(by_node)} nodes"
        several = len({device.node for device in self.devices}) > 1
        places = [_ranges(names) + (f" on {node}" if several else "") for node, names in by_node.items()]
        return f"GPU{'s' if chosen.sum() > 1 else ''} {' and '.join(places)}"


def _doubtful_watts(device: Device, from_engine: bool) -> float:
    """The power above which a minute at 0% is no evidence. It is lower than the power that proves work."""
    if device.instance or not (from_engine or contradictions.is_amd(device)):
        return math.inf
    model = gpu_models.find(device.model)
    resting_watts = model.resting_watts if model else None
    return min(contradictions.working_watts(device), max(DOUBTFUL_WATTS, resting_watts or 0))


def _ranges(names: list[str]) -> str:
    if not all(name.isdecimal() for name in names):
        return ", ".join(names)
    runs = [[name for _, name in run] for _, run in groupby(enumerate(names), lambda pair: int(pair[1]) - pair[0])]
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
