"""Tries the findings from the most specific on. Each takes its devices or minutes away from those that follow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustats.accounting import figures
from gpustats.accounting.findings import across_devices, over_time, sizing
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.kinds import Finding, Thresholds

APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})  # NVIDIA lists the program as their usual cause
SOON = 600


class Error(NamedTuple):
    time: float
    node: str
    gpu: str
    code: int


def low_coverage(job: figures.JobSums, limits: Thresholds) -> Finding | None:
    """Needs no timeline, which a job that nobody measured lacks."""
    long_enough = job.held_seconds >= 60 * limits.shortest_minutes * job.gpu_count
    if not long_enough or 100 * job.device_seconds >= limits.coverage_percent * job.held_seconds:
        return None
    return Finding(
        "low-coverage",
        f"Only {job.device_seconds / job.held_seconds:.0%} of the GPU time was measured, so its use is not judged.",
        "There is nothing to change in the job. An admin can find the cause with `gpustats doctor`.",
        0,
    )


def review(
    job: figures.JobSums, activity: Activity, errors: Sequence[Error], is_running: bool, limits: Thresholds
) -> list[Finding]:
    """All but low-coverage, the costliest first."""
    judged = not (job.is_shared or job.is_suspended or low_coverage(job, limits))
    found = list(_of_use(activity, job.max_memory, errors, is_running, limits)) if judged else []
    if errors and not any(one.code == "hardware-error" for one in found):
        found.append(_hardware_error(errors, 0))
    return sorted(found, key=lambda one: -one.gpu_seconds)


def _of_use(
    job: Activity, peak_memory: float | None, errors: Sequence[Error], is_running: bool, limits: Thresholds
) -> Iterator[Finding]:
    shortest = 60 * limits.shortest_minutes
    if not job.devices or job.duration < shortest:
        return
    if never := across_devices.never_used(job, limits):
        yield _hardware_error(errors, never.gpu_seconds) if errors else never
        return
    unused, job = across_devices.unused_gpus(job, limits)
    if unused and not errors:  # a GPU that failed is not the program's doing
        yield unused
    start, job, end = over_time.idle_ends(job, limits)
    if start:
        yield over_time.idle_start(start)
    if end and any(abs(error.time - end.times[0]) <= SOON for error in errors):
        yield _hardware_error(errors, end.wasted)
    elif end:
        yield over_time.idle_end(end, is_running)
    if job.duration < shortest:
        return
    uneven, job = across_devices.imbalance(job, limits)
    if uneven and not errors:
        yield uneven
    if stalls := over_time.stalls(job, limits):
        yield stalls
    elif not uneven and (oversized := sizing.oversized(job, peak_memory, limits)):
        yield oversized


def _hardware_error(errors: Sequence[Error], gpu_seconds: float) -> Finding:
    first, more = errors[0], f", and {len(errors) - 1} more errors followed" if len(errors) > 1 else ""
    advice = f"Tell the admins, and submit again with --exclude={first.node}."
    if all(error.code in APPLICATION_XIDS for error in errors):
        advice = "This code often comes from an illegal memory access: run the program under compute-sanitizer."
        advice += f" If it happens on this node alone, tell the admins and use --exclude={first.node}."
    after = " The job did no work after it." if gpu_seconds else ""
    return Finding(
        "hardware-error",
        f"GPU {first.gpu} on {first.node} reported XID {first.code}{more}.{after}",
        advice,
        gpu_seconds,
    )
