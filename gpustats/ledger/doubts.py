"""Finds the stored jobs that cannot be judged as a whole."""

from collections import defaultdict

from gpustats.accounting import doubts, figures
from gpustats.accounting.doubts import Doubt
from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, timelines
from gpustats.ledger.models import Harm, Hold, Job
from gpustats.ledger.timelines import JobTimeline
from gpustats.lib import quick


def of_graded_jobs(jobs: list[Job]) -> dict[int, Doubt | None]:
    """Returns the doubt, if any, of each job that would otherwise get a grade. It reads few timelines or none."""
    graded = [job for job in jobs if _would_be_graded(job)]
    holds = holds_by_job(graded)
    by_job = {job.id: doubts.from_slurm(job.gpu_count, holds[job.id]) for job in graded}
    by_job |= dict.fromkeys(_hurt_ids(list(by_job)), Doubt.SICK_CARD)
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
    for hold in _holds(list(job_by_id)):
        if job_by_id[hold.job_id].has_run(hold.run_id):
            by_job[hold.job_id].append(hold)
    return by_job


def _holds(job_ids: list[int]) -> list[Hold]:
    if len(job_ids) == 1:  # a live route
        return [hold for hold in quick.rows(Hold, "job_id", job_ids[0]) if hold.estimate is None]
    holds = Hold.objects.filter(estimate=None).only("job", "run", "start", "end", "devices")
    return [hold for ids in bulk.batches(job_ids) for hold in holds.filter(job_id__in=ids)]


def _hurt_ids(job_ids: list[int]) -> list[int]:
    if len(job_ids) == 1:  # a live route
        return job_ids if quick.rows(Harm, "job_id", job_ids[0]) else []
    hurt_ids = Harm.objects.values_list("job_id", flat=True)
    return [job_id for ids in bulk.batches(job_ids) for job_id in hurt_ids.filter(job_id__in=ids)]


def _would_be_graded(job: Job) -> bool:
    letter, _ = figures.grade(job)
    return letter is not None and not job.is_snapshot


def _may_lack_a_device(job: Job) -> bool:
    """Returns whether a job misses so many readings that one of its devices could be all but unmeasured."""
    seen_for = (job.last_seen or 0) - (job.first_seen or 0)
    missing_seconds = job.gpu_count * seen_for - job.device_seconds
    return job.gpu_count > 1 and missing_seconds > (1 - doubts.LEAST_DEVICE_COVERAGE) * seen_for
