"""Tries the findings from the most specific on. Each takes its devices or minutes away from those that follow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustats.accounting import figures
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.findings import across_devices, over_time, sizing
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds

APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})  # NVIDIA lists the program as their usual cause
SOON = 600


class Error(NamedTuple):
    time: float
    node: str
    gpu: str
    code: int


class Evidence(NamedTuple):
    """What a job's timeline and holds show."""

    activity: Activity
    coverage: Coverage
    doubt: Doubt | None
    errors: Sequence[Error]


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


def review(job: figures.JobSums, evidence: Evidence, is_running: bool, limits: Thresholds) -> list[Finding]:
    """All but low-coverage, the costliest first."""
    use_is_its_own = not (job.is_shared or job.is_suspended or evidence.doubt == Doubt.EXTRA_GPUS)
    findings = []
    if use_is_its_own and not low_coverage(job, limits):
        findings = list(_of_use(evidence, job.max_memory, is_running, limits))
    if evidence.errors and not any(finding.code == "hardware-error" for finding in findings):
        findings.append(_hardware_error(evidence.errors, 0))
    return sorted(findings, key=lambda finding: -finding.gpu_seconds)


def _of_use(evidence: Evidence, peak_memory: float | None, is_running: bool, limits: Thresholds) -> Iterator[Finding]:
    job, coverage, errors = evidence.activity, evidence.coverage, evidence.errors
    shortest = 60 * limits.shortest_minutes
    if not job.devices or job.duration < shortest:
        return
    if never := across_devices.never_used(job, limits):
        if coverage.was_measured_throughout():
            yield _hardware_error(errors, never.gpu_seconds) if errors else never
        return
    unused, job = across_devices.unused_gpus(job, coverage, limits)
    if unused and not errors:  # a GPU that failed is not the program's doing
        yield unused
    start, job, end = over_time.idle_ends(job, coverage, limits)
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
    # The rest speak of the job as a whole.
    job = coverage.whole_part(job)
    if evidence.doubt or job.duration < shortest:
        return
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
