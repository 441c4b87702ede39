"""The part of a job that no finding has claimed yet."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustats.accounting import contradictions, gpu_models
from gpustats.accounting.devices import Device
from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.samples import Floats, Ints, Mask, or_zero
from gpustats.accounting.timeline import Channel

DOUBTFUL_WATTS = 200  # few cards draw this much at rest
TINY_SECONDS = 1e-9  # stands in for a divisor of 0
MOST_NODES_NAMED = 3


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
        """Builds the activity from timeline values, which are devices × channels × buckets."""
        use = or_zero(values[:, Channel.UTILIZATION])
        # Timelines stored by 0.1.0 hold readings that stuck at 0, so the rule for samples is applied here too.
        doubtful_watts = np.array([_doubtful_watts(device, from_engine) for device in devices])
        may_be_stuck = (use < IDLE_BELOW) & (values[:, Channel.POWER] > doubtful_watts[:, None])
        seconds = np.where(may_be_stuck, 0, values[:, Channel.MEASURED])
        idle_seconds = np.minimum(values[:, Channel.IDLE], seconds)
        activity = Activity(devices, memory_mib, times, seconds, idle_seconds, use * (seconds > 0))
        return activity.only(np.asarray(seconds.any(axis=1)))

    def only(self, chosen: Mask) -> "Activity":
        """Returns the activity of the chosen devices, in the buckets in which any of them was measured."""
        indices = np.flatnonzero(chosen).tolist()
        kept = Activity(
            devices=[self.devices[index] for index in indices],
            memory_mib=[self.memory_mib[index] for index in indices],
            times=self.times,
            seconds=self.seconds[chosen],
            idle_seconds=self.idle_seconds[chosen],
            use=self.use[chosen],
        )
        return kept.during(np.flatnonzero(kept.seconds.any(axis=0)))

    def during(self, buckets: slice | Ints) -> "Activity":
        return Activity(
            devices=self.devices,
            memory_mib=self.memory_mib,
            times=self.times[buckets],
            seconds=self.seconds[:, buckets],
            idle_seconds=self.idle_seconds[:, buckets],
            use=self.use[:, buckets],
        )

    @cached_property
    def wall_seconds(self) -> Floats:
        """The measured seconds of each bucket."""
        return np.asarray(self.seconds.max(axis=0, initial=0))

    @cached_property
    def duration(self) -> float:
        return float(self.wall_seconds.sum())

    @cached_property
    def card_seconds(self) -> Floats:
        return np.asarray(self.seconds * [[device.fraction] for device in self.devices])

    @cached_property
    def wasted_gpu_seconds(self) -> float:
        return float((self.card_seconds * (1 - self.use / 100)).sum())

    @cached_property
    def mean(self) -> float:
        return float((self.use * self.seconds).sum() / max(self.seconds.sum(), TINY_SECONDS))

    @cached_property
    def device_means(self) -> Floats:
        return np.asarray((self.use * self.seconds).sum(axis=1) / np.maximum(self.seconds.sum(axis=1), TINY_SECONDS))

    def names(self, chosen: Mask) -> str:
        """Names the chosen devices, such as "GPUs 1-3", with their nodes if the job has several."""
        names_by_node = defaultdict(list)
        for index in np.flatnonzero(chosen).tolist():
            device = self.devices[index]
            names_by_node[device.node].append(device.name)
        if len(names_by_node) > MOST_NODES_NAMED:
            return f"{chosen.sum()} GPUs on {len(names_by_node)} nodes"
        has_several_nodes = len({device.node for device in self.devices}) > 1
        places = []
        for node, names in names_by_node.items():
            suffix = f" on {node}" if has_several_nodes else ""
            places.append(_ranges(names) + suffix)
        noun = "GPUs" if chosen.sum() > 1 else "GPU"
        return f"{noun} {' and '.join(places)}"


def _doubtful_watts(device: Device, from_engine: bool) -> float:
    """Returns the power above which a minute at 0% is no evidence. It is lower than the power that proves work."""
    can_stick = from_engine or contradictions.is_amd(device)
    if device.instance or not can_stick:
        return math.inf
    model = gpu_models.find(device.model)
    resting_watts = model.resting_watts if model else None
    return min(contradictions.working_watts(device), max(DOUBTFUL_WATTS, resting_watts or 0))


def _ranges(names: list[str]) -> str:
    """Shortens 0, 1, 2 and 5 to "0-2, 5"."""
    if not all(name.isdecimal() for name in names):
        return ", ".join(names)
    ranges: list[list[str]] = []
    for name in names:
        if ranges and int(name) == int(ranges[-1][-1]) + 1:
            ranges[-1].append(name)
        else:
            ranges.append([name])
    parts = []
    for first, *rest in ranges:
        parts.append(f"{first}-{rest[-1]}" if rest else first)
    return ", ".join(parts)
