"""What the columns of a list of jobs add up to, over all its pages."""

from collections.abc import Sequence

from django.db.models import QuerySet, Sum

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.ledger import job_search, job_table
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.usage import totals


def wasted_hours(caller: Caller, chosen: JobFilter) -> float | None:
    """Returns the GPU-hours that the chosen jobs wasted over their whole run; None if none was measured."""
    sums = totals.overview(scope_of(caller), chosen)
    if not sums["jobs"]:
        return None
    return figures.hours(sums["gpu_seconds"] - sums["busy_seconds"])


def recoverable_hours(jobs: QuerySet[Job], codes: Sequence[str]) -> float:
    """Returns the GPU-hours that fixing the jobs' findings with these codes would recover."""
    whole_jobs = jobs.filter(job_table.is_whole(jobs))
    sums = job_search.findings_with(codes).filter(job__in=whole_jobs).aggregate(seconds=Sum("gpu_seconds"))
    seconds_by_part = job_search.recoverable_of_parts(job_table.parts_among(jobs), codes)
    return figures.hours((sums["seconds"] or 0) + sum(seconds_by_part.values()))


def recoverable_hours_by_job(jobs: list[Job], codes: Sequence[str]) -> dict[int, float]:
    """As `recoverable_hours`, by our id. A job with no such finding is left out."""
    findings = job_search.findings_with(codes).filter(job_id__in=[job.id for job in jobs if not job.is_part])
    sums = findings.values_list("job_id").annotate(seconds=Sum("gpu_seconds"))
    seconds_by_job = dict(sums) | job_search.recoverable_of_parts(jobs, codes)
    return {our_id: figures.hours(seconds) for our_id, seconds in seconds_by_job.items()}
