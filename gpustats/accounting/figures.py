"""The figures that users see, from stored sums."""

from typing import Protocol, TypedDict

from gpustats.accounting.doubts import Doubt
from gpustats.accounting.levels import UNDERUTILIZED_BELOW
from gpustats.accounting.measurements import HOUR, Sums

GRADES = (("A", 90), ("B", 80), ("C", 70), ("D", 60), ("E", 0))  # each with its lowest utilization
SHORTEST_GRADED_SECONDS = 300
LOWEST_GRADED_COVERAGE_PERCENT = 50
JOULES_PER_KWH = 3_600_000


class JobSums(Sums, Protocol):
    held_seconds: float
    allocated_seconds: float | None
    gpu_count: int
    is_shared: bool
    is_suspended: bool


class Totals(TypedDict):
    gpuHours: float
    avgUtilization: float | None
    minUtilization: float | None
    maxUtilization: float | None
    avgMemoryPct: float | None
    maxMemoryPct: float | None
    wastedGpuHours: float | None
    idleGpuHours: float | None
    energyKwh: float | None
    allocatedGpuHours: float | None
    coveragePct: float | None
    grade: str | None
    gradeReason: str | None
    utilizationMetric: str | None


def percent(part: float, whole: float) -> float | None:
    return round(min(100 * part / whole, 100), 1) if whole > 0 else None


def tenths(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def hours(seconds: float) -> float:
    return round(max(seconds, 0) / HOUR, 6)


def kilowatt_hours(joules: float, power_seconds: float) -> float | None:
    return round(joules / JOULES_PER_KWH, 6) if power_seconds > 0 else None


def is_underutilized(utilization: float | None) -> bool:
    return utilization is not None and utilization < UNDERUTILIZED_BELOW


def grade(job: JobSums, doubt: Doubt | None = None) -> tuple[str | None, str | None]:
    """Returns a letter and None, or None and the reason that there is no grade."""
    if reason := _why_ungraded(job, doubt):
        return None, reason
    utilization = round(100 * job.busy_seconds / job.gpu_seconds, 6)
    whole_percent = int(utilization + 0.5)  # `round` would take some halves down
    return next(letter for letter, lowest in GRADES if whole_percent >= lowest), None


def _why_ungraded(job: JobSums, doubt: Doubt | None) -> str | None:
    if not job.gpu_seconds:
        return "Nothing was measured of this job."
    if job.is_shared:
        return "The job shared a GPU, whose use cannot be pinned on one job."
    if job.is_suspended:
        return "The job was suspended, which looks like idleness."
    covered = percent(job.device_seconds, job.held_seconds)
    if covered is not None and covered < LOWEST_GRADED_COVERAGE_PERCENT:
        return f"Coverage is under {LOWEST_GRADED_COVERAGE_PERCENT}%."
    seconds_per_device = max(job.device_seconds, job.gpu_seconds, job.held_seconds) / max(job.gpu_count, 1)
    if round(seconds_per_device) < SHORTEST_GRADED_SECONDS:
        return f"The job ran for under {SHORTEST_GRADED_SECONDS // 60} minutes."
    return doubt.value if doubt else None


def totals(job: JobSums, doubt: Doubt | None = None) -> Totals:
    letter, reason = grade(job, doubt)
    return {
        "gpuHours": hours(job.gpu_seconds),
        "avgUtilization": percent(job.busy_seconds, job.gpu_seconds),
        "minUtilization": tenths(job.min_utilization),
        "maxUtilization": tenths(job.max_utilization),
        "avgMemoryPct": percent(job.memory_used_seconds, job.memory_seconds),
        "maxMemoryPct": tenths(job.max_memory),
        "wastedGpuHours": hours(job.gpu_seconds - job.busy_seconds) if job.gpu_seconds else None,
        "idleGpuHours": hours(job.idle_seconds) if job.device_seconds else None,
        "energyKwh": kilowatt_hours(job.joules, job.power_seconds),
        "allocatedGpuHours": None if job.allocated_seconds is None else hours(job.allocated_seconds),
        "coveragePct": coverage(job.device_seconds, job.held_seconds, job.allocated_seconds is not None),
        "grade": letter,
        "gradeReason": reason,
        "utilizationMetric": utilization_metric(job),
    }


def coverage(measured: float, held: float, is_allocated: bool) -> float | None:
    """Returns the percentage of the held device time that was measured, or None if nothing is known."""
    if held > 0:
        return percent(measured, held)
    if measured:
        return 100.0
    return 0.0 if is_allocated else None


def utilization_metric(job: JobSums) -> str | None:
    """Returns the name of the metric that a job's utilization was read from."""
    if not job.device_seconds:
        return None
    if job.engine_seconds < 1e-6:
        return "GPU_UTIL"
    return "GR_ENGINE_ACTIVE" if job.engine_seconds > job.gpu_seconds - 1e-3 else "mixed"
