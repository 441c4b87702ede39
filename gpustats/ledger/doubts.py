"""Finds the stored jobs that cannot be judged as a whole."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from gpustats.accounting import doubts, figures
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, timelines
from gpustats.ledger.models import Harm, Hold, Job
from gpustats.ledger.timelines import JobTimeline
from gpustats.lib import quick

M = TypeVar("M", Harm, Hold)


def of_graded_jobs(jobs: list[Job]) -> dict[int, Doubt | None]:
    """Returns the doubt, if any, of each job that would otherwise get a grade. It reads few timelines or none."""
    graded = [job for job in jobs if _would_be_graded(job)]
    holds = holds_by_job(graded)
    by_job = {job.id: doubts.from_slurm(job.gpu_count, holds[job.id]) for job in graded}
    by_job |= {harm.job_id: Doubt.SICK_CARD for harm in _rows_of_jobs(Harm, by_job)}
    suspects = [job for job in graded if not by_job[job.id] and _may_lack_a_device(job)]
    for batch in bulk.batches(suspects):
        job_timelines = timelines.of_jobs(batch, most_buckets=1)
        for job in batch:
            by_job[job.id] = of_job(job, holds[job.id], job_timelines[job.id])
    return by_job


def of_job(job: Job, holds: list[Hold], timeline: JobTimeline) -> Doubt | None:
    """Returns why a job cannot be judged, from Slurm's record or else from its devices' readings."""
    doubt = doubts.from_slurm(job.gpu_count, holds)
    if doubt or not timeline.devices:
        return doubt
    seconds = timeline.values.sum(axis=2)
    return doubts.from_devices(job.gpu_count, seconds[:, Channel.SEEN], seconds[:, Channel.MEASURED])


def holds_by_job(jobs: list[Job]) -> dict[int, list[Hold]]:
    """Returns jobs' holds by our id, without snapshots' estimates."""
    by_job = defaultdict(list)
    job_by_id = {job.id: job for job in jobs}
    with_holds = [job.id for job in jobs if job.run_count or job.has_gaps]
    for hold in _rows_of_jobs(Hold, with_holds):
        if hold.estimate is None and job_by_id[hold.job_id].has_run(hold.run_id):
            by_job[hold.job_id].append(hold)
    return by_job


def _rows_of_jobs(model: type[M], job_ids: Iterable[int]) -> list[M]:
    return [row for ids in bulk.batches(job_ids) for row in quick.rows_in(model, "job_id", ids)]


def _would_be_graded(job: Job) -> bool:
    letter, _ = figures.grade(job)
    return letter is not None and not job.is_snapshot


def _may_lack_a_device(job: Job) -> bool:
    """Returns whether a job misses so many readings that one of its devices could be all but unmeasured."""
    seen_for = (job.last_seen or 0) - (job.first_seen or 0)
    missing_seconds = job.gpu_count * seen_for - job.device_seconds
    return job.gpu_count > 1 and missing_seconds > (1 - doubts.LEAST_DEVICE_COVERAGE) * seen_for
