"""Tries the findings from the most specific on. Each takes its devices or minutes away from those that follow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpustats.accounting import figures
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.findings import across_devices, over_time, sizing
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.health import xid_classes

ERROR_TO_IDLE_SECONDS = 600  # an error this near to where work stopped is taken for the cause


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
    """Returns a finding if too little was measured. It needs no timeline, which a job that nobody measured lacks."""
    long_enough = job.held_seconds >= 60 * limits.shortest_minutes * job.gpu_count
    is_covered = 100 * job.device_seconds >= limits.coverage_percent * job.held_seconds
    if is_covered or not long_enough:
        return None
    return Finding(
        "low-coverage",
        f"Only {job.device_seconds / job.held_seconds:.0%} of the GPU time was measured, so its use is not judged.",
        "That is not the job's doing. An admin can find the cause with `gpustats doctor`.",
        0,
    )


def review(job: figures.JobSums, evidence: Evidence, is_running: bool, limits: Thresholds) -> list[Finding]:
    """Returns all findings but low-coverage, the costliest first."""
    use_is_this_jobs = not (job.is_shared or job.is_suspended or evidence.doubt == Doubt.EXTRA_GPUS)
    findings = []
    if use_is_this_jobs and not low_coverage(job, limits):
        findings = list(_findings_of_use(evidence, job.max_memory, is_running, limits))
    if evidence.errors and not any(finding.code == "hardware-error" for finding in findings):
        findings.append(_hardware_error(evidence.errors, 0))
    return sorted(findings, key=lambda finding: -finding.gpu_seconds)


def _findings_of_use(
    evidence: Evidence, peak_memory: float | None, is_running: bool, limits: Thresholds
) -> Iterator[Finding]:
    """`job` shrinks at each step, to the devices and time that no finding has claimed."""
    job = evidence.activity
    coverage = evidence.coverage
    errors = evidence.errors
    shortest_seconds = 60 * limits.shortest_minutes
    if not job.devices or job.duration < shortest_seconds:
        return

    if never_used := across_devices.never_used(job, limits):
        if coverage.was_measured_throughout():
            yield _hardware_error(errors, never_used.gpu_seconds) if errors else never_used
        return

    unused_gpus, job = across_devices.unused_gpus(job, coverage, limits)
    if unused_gpus and not errors:  # a GPU that failed is not the program's doing
        yield unused_gpus

    phases = over_time.split_off_idle_ends(job, coverage, limits)
    if phases.idle_start:
        yield over_time.idle_start(phases.idle_start)
    if phases.idle_end:
        yield _explain_idle_end(phases.idle_end, errors, is_running)
    job = phases.work
    if job.duration < shortest_seconds:
        return

    imbalance, job = across_devices.imbalance(job, limits)
    if imbalance and not errors:
        yield imbalance

    # The rest speak of the job as a whole.
    job = coverage.whole_part(job)
    if evidence.doubt or job.duration < shortest_seconds:
        return
    if stalls := over_time.stalls(job, limits):
        yield stalls
    elif not imbalance and (oversized := sizing.oversized(job, peak_memory, limits)):
        yield oversized


def _explain_idle_end(idle: Activity, errors: Sequence[Error], is_running: bool) -> Finding:
    stopped_at = idle.times[0]
    if any(abs(error.time - stopped_at) <= ERROR_TO_IDLE_SECONDS for error in errors):
        return _hardware_error(errors, idle.wasted_gpu_seconds)
    return over_time.idle_end(idle, is_running)


def _hardware_error(errors: Sequence[Error], gpu_seconds: float) -> Finding:
    first = errors[0]
    message = f"GPU {first.gpu} on {first.node} reported XID {first.code}"
    if len(errors) > 1:
        message += f", and {len(errors) - 1} more errors followed"
    message += "."
    if gpu_seconds:
        message += " The job did no work after it."

    if all(error.code in xid_classes.PROGRAM for error in errors):
        advice = "This code often comes from an illegal memory access: run the program under compute-sanitizer."
        advice += f" If it happens on this node alone, tell the admins and use --exclude={first.node}."
    else:
        advice = f"Tell the admins, and submit again with --exclude={first.node}."
    return Finding("hardware-error", message, advice, gpu_seconds)
