"""When a job held its GPUs, and when all of them were measured."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpustats.accounting.doubts import HeldDevices
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.samples import Floats, Mask

# How much must have been measured to say that a GPU never worked, or that none did at one end of a job.
NEVER_COVERAGE = 0.9
EDGE_COVERAGE = 0.8
LONGEST_EDGE_GAP_SECONDS = 300  # between the job's start or end and the nearest reading


@dataclass(frozen=True)
class Coverage:
    """Arrays are by bucket of the job's whole timeline."""

    times: Floats
    held_seconds: Floats
    whole_seconds: Floats  # in which every device that the job held was measured
    has_moved: bool  # to other devices, so that none was held throughout

    def was_measured_throughout(self) -> bool:
        return bool(self.whole_seconds.sum() >= NEVER_COVERAGE * self.held_seconds.sum())

    def devices_measured_throughout(self, job: Activity) -> Mask:
        held_seconds = np.full(len(job.devices), self.held_seconds.sum())
        if self.has_moved:
            for index, seconds in enumerate(job.seconds):
                times = job.times[seconds > 0]
                held_seconds[index] = self.held_seconds[(self.times >= times[0]) & (self.times <= times[-1])].sum()
        return np.asarray(job.seconds.sum(axis=1) >= NEVER_COVERAGE * held_seconds)

    def whole_part(self, job: Activity) -> Activity:
        """The buckets in which every device was measured."""
        is_whole = self.whole_seconds[np.searchsorted(self.times, job.times)] > 0
        return job.during(np.flatnonzero(is_whole))

    def measured_start(self, idle: Activity) -> Activity:
        """As much of an idle stretch as was measured well enough from the job's start on."""
        count = np.searchsorted(self.times, idle.times.max(initial=-np.inf), "right")
        kept = _well_measured_buckets(self.held_seconds[:count], self.whole_seconds[:count])
        return self.whole_part(idle.during(np.flatnonzero(np.isin(idle.times, self.times[:kept]))))

    def measured_end(self, idle: Activity) -> Activity:
        """As much of an idle stretch as was measured well enough up to the job's end."""
        first = np.searchsorted(self.times, idle.times.min(initial=np.inf))
        kept = _well_measured_buckets(self.held_seconds[first:][::-1], self.whole_seconds[first:][::-1])
        return self.whole_part(idle.during(np.flatnonzero(np.isin(idle.times, self.times[::-1][:kept]))))


def _well_measured_buckets(held_seconds: Floats, whole_seconds: Floats) -> int:
    """The most buckets, counted from the first, that were measured well enough to be judged together."""
    held, whole = np.cumsum(held_seconds), np.cumsum(whole_seconds)
    if held[whole == 0].max(initial=0) > LONGEST_EDGE_GAP_SECONDS:
        return 0
    enough = np.flatnonzero((whole_seconds > 0) & (whole >= EDGE_COVERAGE * held))
    return int(enough[-1]) + 1 if len(enough) else 0


def find_coverage(
    job: Activity, times: Floats, edges: Floats, seen_seconds: Floats, holds: Iterable[HeldDevices], gpu_count: int
) -> Coverage:
    """Sets what was measured against what was held.

    `edges` bound the part of each bucket that has been read, and `seen_seconds` is devices × buckets.
    """
    held_seconds = seen_seconds.max(axis=0)
    run_seconds, granted_seconds = np.zeros(len(times)), np.zeros(len(times))
    for hold in holds:
        overlap = np.diff(np.clip(edges, hold.start, hold.end))
        held_seconds = np.maximum(held_seconds, overlap)
        if hold.run_id is not None:
            run_seconds = np.maximum(run_seconds, overlap)
            granted_seconds += overlap * hold.devices
    held_devices = np.full(len(times), float(gpu_count))
    np.divide(granted_seconds, run_seconds, out=held_devices, where=run_seconds > 0)

    buckets = np.searchsorted(times, job.times)
    is_whole = job.seconds.sum(axis=0) > (held_devices[buckets] - 0.5) * job.wall
    whole_seconds = np.zeros(len(times))
    whole_seconds[buckets] = job.wall * is_whole
    return Coverage(times, held_seconds, whole_seconds, has_moved=len(seen_seconds) > gpu_count)
