"""Findings about when a job's devices worked."""

import numpy as np

from gpustats.accounting.durations import in_words
from gpustats.accounting.findings.across_devices import BLIP
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.samples import Floats, Mask

ALWAYS_TOO_LONG = 3600  # seconds idle at either end, however long the job
FEWEST_WAITS = 4
WORKING_LEVEL = 30  # below this, dips cannot be told from noise


def idle_ends(
    job: Activity, coverage: Coverage, limits: Thresholds
) -> tuple[Activity | None, Activity, Activity | None]:
    """The idle start if it is too long, the part in which the job worked, and the idle end if it is too long."""
    peak = job.use.max(axis=0)
    if not (peak >= limits.idle_percent).any():
        return None, job, None
    working = peak >= max(limits.idle_percent, 0.08 * _percentile(peak[peak >= limits.idle_percent], 90))
    work = job.wall * peak / 100 * working
    first, last = (
        _quiet_prefix(work, working, job.wall),
        len(peak) - _quiet_prefix(work[::-1], working[::-1], job.wall[::-1]),
    )
    # An end no longer than the pauses in between is just another pause.
    pause = _longest(~working[first:last], job.wall[first:last])
    least = max(60 * limits.edge_minutes, min(job.duration * limits.edge_percent / 100, ALWAYS_TOO_LONG))
    if _stretches(~working[first:last] & (pause >= least / 2)) >= FEWEST_WAITS - 1:
        least = max(least, 2.5 * pause)
    start = coverage.measured_start(job.during(slice(first)))
    end = coverage.measured_end(job.during(slice(last, None)))
    return (
        start if start.duration >= least else None,
        job.during(slice(first, last)),
        end if end.duration >= least else None,
    )


def _quiet_prefix(work: Floats, working: Mask, wall: Floats) -> int:
    """How many buckets pass before work really begins. A blip or two, as from loading a model, is not that."""
    allowed = np.minimum(BLIP + 0.01 * np.cumsum(wall), 0.1 * work.sum())
    quiet = np.flatnonzero((np.cumsum(work) <= allowed) & ~working)
    return int(quiet[-1]) + 1 if len(quiet) else 0


def _percentile(values: Floats, percent: int) -> float:
    """NumPy's own costs twenty times as much on arrays this small."""
    return float(np.sort(values)[(len(values) - 1) * percent // 100])


def _longest(marked: Mask, wall: Floats) -> float:
    return float(np.bincount(np.cumsum(~marked), wall * marked).max(initial=0))


def _stretches(marked: Mask) -> int:
    return int(marked[:1].sum() + (marked[1:] > marked[:-1]).sum())


def idle_start(idle: Activity) -> Finding:
    return Finding(
        "idle-start",
        f"No GPU did any real work for the first {in_words(idle.duration)}.",
        "Download, compile and prepare data in a CPU job, and start this one after it with --dependency=afterok:<id>.",
        idle.wasted,
    )


def idle_end(idle: Activity, is_running: bool) -> Finding:
    return Finding(
        "idle-end",
        f"No GPU {'has done' if is_running else 'did'} any real work for the last {in_words(idle.duration)}.",
        "Look at the job's output for a hang, and end interactive sessions when you are done. A tighter --time and"
        " srun --kill-on-bad-exit limit the loss; post-processing belongs in a CPU job.",
        idle.wasted,
    )


def stalls(job: Activity, limits: Thresholds) -> Finding | None:
    awake = job.seconds - job.idle_seconds
    if not (awake > 1).any():
        return None
    most_awake = awake >= _percentile(awake[awake > 1], 70)
    level = min(_percentile((job.use * job.seconds)[most_awake] / awake[most_awake], 80), 100)
    if level < WORKING_LEVEL:
        return None
    # A wait need not reach 0%, and takes part of the minutes on either side too.
    dip = (job.use < 0.3 * level) & (job.seconds > 0)
    near = dip.copy()
    near[:, :-1] |= dip[:, 1:]
    near[:, 1:] |= dip[:, :-1]
    waiting = np.maximum(job.idle_seconds, near * job.seconds * (1 - job.use / level))
    share = float(waiting.sum() / job.seconds.sum())
    by_bucket = waiting.sum(axis=0) / job.seconds.sum(axis=0)
    # Waits shorter than a bucket leave no stretches, only buckets that are partly idle.
    waits = max(_stretches(by_bucket > 0.2), int(((by_bucket > 0.2) & (by_bucket < 0.8)).sum()) // 3)
    if 100 * share < limits.stall_percent or waits < FEWEST_WAITS:
        return None
    lost = float((job.card_seconds * np.minimum(waiting / np.maximum(job.seconds, 1e-9), 1 - job.use / 100)).sum())
    return Finding(
        "stalls",
        f"The job ran at about {level:.0f}%, but waited again and again: {share:.0%} of the time,"
        f" {in_words(share * job.duration)} in all.",
        "It is most likely waiting for data. Give the loader more workers and cores (--cpus-per-gpu), prefetch,"
        " and copy the data to the node's own disk first.",
        lost,
    )
