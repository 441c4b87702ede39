"""Findings about when a job's devices worked."""

from typing import NamedTuple

import numpy as np

from gpustats.accounting.durations import in_words
from gpustats.accounting.findings.across_devices import BLIP_SECONDS
from gpustats.accounting.findings.activity import TINY_SECONDS, Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.samples import Floats, Mask

ALWAYS_TOO_LONG_SECONDS = 3600  # idle at either end, however long the job
FEWEST_WAITS = 4
LOWEST_WORKING_PERCENT = 30  # below this, dips cannot be told from noise
WORKING_PART = 0.08  # of the job's high use: a bucket with less is not work
DIP_PART = 0.3  # of the job's working level: a bucket with less is a wait


class Phases(NamedTuple):
    """A job cut in three. An end is None unless it is too long."""

    idle_start: Activity | None
    work: Activity
    idle_end: Activity | None


def split_off_idle_ends(job: Activity, coverage: Coverage, limits: Thresholds) -> Phases:
    peak_use = job.use.max(axis=0)  # of the busiest device, by bucket
    is_awake = peak_use >= limits.idle_percent
    if not is_awake.any():
        return Phases(None, job, None)
    high_use = _percentile(peak_use[is_awake], 90)
    is_working = peak_use >= max(limits.idle_percent, WORKING_PART * high_use)
    work_seconds = job.wall_seconds * peak_use / 100 * is_working

    quiet_at_start = _count_quiet(work_seconds, is_working, job.wall_seconds)
    quiet_at_end = _count_quiet(work_seconds[::-1], is_working[::-1], job.wall_seconds[::-1])
    middle = slice(quiet_at_start, len(peak_use) - quiet_at_end)
    too_long = _too_long_seconds(job, middle, is_working, limits)
    start = coverage.measured_start(job.during(slice(middle.start)))
    end = coverage.measured_end(job.during(slice(middle.stop, None)))
    return Phases(
        idle_start=start if start.duration >= too_long else None,
        work=job.during(middle),
        idle_end=end if end.duration >= too_long else None,
    )


def _count_quiet(work_seconds: Floats, is_working: Mask, wall_seconds: Floats) -> int:
    """Counts the buckets before work really begins. A blip or two, as from loading a model, is not that."""
    # Blips may grow by 1% of the time that has passed, up to a tenth of all the job's work.
    allowed_seconds = np.minimum(BLIP_SECONDS + 0.01 * np.cumsum(wall_seconds), 0.1 * work_seconds.sum())
    quiet = np.flatnonzero((np.cumsum(work_seconds) <= allowed_seconds) & ~is_working)
    return int(quiet[-1]) + 1 if len(quiet) else 0


def _too_long_seconds(job: Activity, middle: slice, is_working: Mask, limits: Thresholds) -> float:
    """Returns the length from which an idle end is a finding."""
    part_of_job = min(job.duration * limits.edge_percent / 100, ALWAYS_TOO_LONG_SECONDS)
    too_long = max(60 * limits.edge_minutes, part_of_job)
    # In a job that pauses often and long, an end not much longer than those pauses is just another one.
    is_pause = ~is_working[middle]
    longest_pause = _longest_stretch(is_pause, job.wall_seconds[middle])
    if longest_pause >= too_long / 2 and _count_stretches(is_pause) >= FEWEST_WAITS - 1:
        return max(too_long, 2.5 * longest_pause)
    return too_long


def _percentile(values: Floats, percent: int) -> float:
    """Returns the lower percentile. NumPy's function costs twenty times as much on arrays this small."""
    return float(np.sort(values)[(len(values) - 1) * percent // 100])


def _longest_stretch(marked: Mask, wall_seconds: Floats) -> float:
    """Returns the seconds of the longest stretch of marked buckets."""
    stretch_of_bucket = np.cumsum(~marked)
    return float(np.bincount(stretch_of_bucket, wall_seconds * marked).max(initial=0))


def _count_stretches(marked: Mask) -> int:
    starts_stretch = marked.copy()
    starts_stretch[1:] &= ~marked[:-1]
    return int(starts_stretch.sum())


def idle_start(idle: Activity) -> Finding:
    return Finding(
        "idle-start",
        f"No GPU did any real work for the first {in_words(idle.duration)}.",
        "Download, compile and prepare data in a CPU job, and start this one after it with --dependency=afterok:<id>.",
        idle.wasted_gpu_seconds,
    )


def idle_end(idle: Activity, is_running: bool) -> Finding:
    verb = "has done" if is_running else "did"
    return Finding(
        "idle-end",
        f"No GPU {verb} any real work for the last {in_words(idle.duration)}.",
        "Look at the job's output for a hang, and end interactive sessions when you are done. A tighter --time and"
        " srun --kill-on-bad-exit limit the loss; post-processing belongs in a CPU job.",
        idle.wasted_gpu_seconds,
    )


def stalls(job: Activity, limits: Thresholds) -> Finding | None:
    """Returns a finding if the job worked hard, but waited often and for much of its time."""
    level = _working_level(job)
    if level < LOWEST_WORKING_PERCENT:
        return None
    waiting_seconds = _waiting_seconds(job, level)
    share = float(waiting_seconds.sum() / job.seconds.sum())
    if 100 * share < limits.stall_percent or _count_waits(job, waiting_seconds) < FEWEST_WAITS:
        return None
    waiting_part = waiting_seconds / np.maximum(job.seconds, TINY_SECONDS)
    unused_part = 1 - job.use / 100
    lost_gpu_seconds = float((job.card_seconds * np.minimum(waiting_part, unused_part)).sum())
    return Finding(
        "stalls",
        f"The job ran at about {level:.0f}%, but waited again and again: {share:.0%} of the time,"
        f" {in_words(share * job.duration)} in all.",
        "It is most likely waiting for data. Give the loader more workers and cores (--cpus-per-gpu), prefetch,"
        " and copy the data to the node's own disk first.",
        lost_gpu_seconds,
    )


def _working_level(job: Activity) -> float:
    """Returns the job's utilization between its waits, judged by its least idle buckets; 0 if it was always idle."""
    awake_seconds = job.seconds - job.idle_seconds
    is_awake = awake_seconds > 1
    if not is_awake.any():
        return 0
    is_most_awake = awake_seconds >= _percentile(awake_seconds[is_awake], 70)
    use_while_awake = (job.use * job.seconds)[is_most_awake] / awake_seconds[is_most_awake]
    return min(_percentile(use_while_awake, 80), 100)


def _waiting_seconds(job: Activity, level: float) -> Floats:
    """Returns the time spent waiting, as devices × buckets."""
    # A wait need not reach 0%, and takes part of the minutes on either side too.
    is_dip = (job.use < DIP_PART * level) & (job.seconds > 0)
    is_near_dip = is_dip.copy()
    is_near_dip[:, :-1] |= is_dip[:, 1:]
    is_near_dip[:, 1:] |= is_dip[:, :-1]
    return np.maximum(job.idle_seconds, is_near_dip * job.seconds * (1 - job.use / level))


def _count_waits(job: Activity, waiting_seconds: Floats) -> int:
    waiting_part = waiting_seconds.sum(axis=0) / job.seconds.sum(axis=0)
    has_wait = waiting_part > 0.2
    # Waits shorter than a bucket leave no stretches, only buckets that are partly idle. Three count as one wait.
    is_partly_idle = has_wait & (waiting_part < 0.8)
    return max(_count_stretches(has_wait), int(is_partly_idle.sum()) // 3)
