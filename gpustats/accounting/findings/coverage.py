"""When a job held its GPUs, and when all of them were measured."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpustats.accounting.doubts import HeldDevices
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.samples import Floats, Ints, Mask

# The part of the time that must have been measured to say that a GPU never worked,
NEVER_USED_COVERAGE = 0.9
# and to say that none worked at one end of a job.
IDLE_EDGE_COVERAGE = 0.8
LONGEST_EDGE_GAP_SECONDS = 300  # between the job's start or end and the nearest reading


@dataclass(frozen=True)
class Coverage:
    """Arrays are by bucket of the job's whole timeline."""

    times: Floats
    held_seconds: Floats
    whole_seconds: Floats  # in which every device that the job held was measured
    has_moved: bool  # to other devices, so that none was held throughout

    def was_measured_throughout(self) -> bool:
        return bool(self.whole_seconds.sum() >= NEVER_USED_COVERAGE * self.held_seconds.sum())

    def devices_measured_throughout(self, job: Activity) -> Mask:
        """Marks the devices that were measured for nearly all the time in which the job held them."""
        held_seconds = np.full(len(job.devices), self.held_seconds.sum())
        if self.has_moved:
            for index, seconds in enumerate(job.seconds):
                measured_times = job.times[seconds > 0]
                is_held = (self.times >= measured_times[0]) & (self.times <= measured_times[-1])
                held_seconds[index] = self.held_seconds[is_held].sum()
        return np.asarray(job.seconds.sum(axis=1) >= NEVER_USED_COVERAGE * held_seconds)

    def whole_part(self, job: Activity) -> Activity:
        """Returns the buckets in which every device was measured."""
        is_whole = self.whole_seconds[np.searchsorted(self.times, job.times)] > 0
        return job.during(np.flatnonzero(is_whole))

    def measured_start(self, idle: Activity) -> Activity:
        """Returns as much of an idle stretch as was measured well enough from the job's start on."""
        end = np.searchsorted(self.times, idle.times.max(initial=-np.inf), "right")
        return self._well_measured(idle, np.arange(end))

    def measured_end(self, idle: Activity) -> Activity:
        """Returns as much of an idle stretch as was measured well enough up to the job's end."""
        first = np.searchsorted(self.times, idle.times.min(initial=np.inf))
        return self._well_measured(idle, np.arange(first, len(self.times))[::-1])

    def _well_measured(self, idle: Activity, buckets: Ints) -> Activity:
        """`buckets` lead inwards from one end of the job."""
        count = _count_well_measured(self.held_seconds[buckets], self.whole_seconds[buckets])
        is_kept = np.isin(idle.times, self.times[buckets[:count]])
        return self.whole_part(idle.during(np.flatnonzero(is_kept)))


def _count_well_measured(held_seconds: Floats, whole_seconds: Floats) -> int:
    """Returns the most buckets, counted from the first, that were measured well enough to be judged together."""
    held_so_far = np.cumsum(held_seconds)
    whole_so_far = np.cumsum(whole_seconds)
    opening_gap_seconds = held_so_far[whole_so_far == 0].max(initial=0)
    if opening_gap_seconds > LONGEST_EDGE_GAP_SECONDS:
        return 0
    enough = np.flatnonzero((whole_seconds > 0) & (whole_so_far >= IDLE_EDGE_COVERAGE * held_so_far))
    return int(enough[-1]) + 1 if len(enough) else 0


def find_coverage(
    job: Activity, times: Floats, edges: Floats, seen_seconds: Floats, holds: Iterable[HeldDevices], gpu_count: int
) -> Coverage:
    """Sets what was measured against what was held.

    `edges` bound the part of each bucket that has been read, and `seen_seconds` is devices × buckets.
    """
    held_seconds = seen_seconds.max(axis=0)
    run_seconds = np.zeros(len(times))
    granted_seconds = np.zeros(len(times))
    for hold in holds:
        overlap = np.diff(np.clip(edges, hold.start, hold.end))
        held_seconds = np.maximum(held_seconds, overlap)
        if hold.run_id is not None:
            run_seconds = np.maximum(run_seconds, overlap)
            granted_seconds += overlap * hold.devices
    # Slurm says how many devices were held. Outside its runs, it is the most that were seen.
    held_devices = np.full(len(times), float(gpu_count))
    np.divide(granted_seconds, run_seconds, out=held_devices, where=run_seconds > 0)

    # A bucket is whole if less than half a device is missing from it.
    buckets = np.searchsorted(times, job.times)
    is_whole = job.seconds.sum(axis=0) > (held_devices[buckets] - 0.5) * job.wall_seconds
    whole_seconds = np.zeros(len(times))
    whole_seconds[buckets] = job.wall_seconds * is_whole
    return Coverage(times, held_seconds, whole_seconds, has_moved=len(seen_seconds) > gpu_count)
