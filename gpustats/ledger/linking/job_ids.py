"""Keeps our id for a job resolving when late data merges or splits jobs."""

from gpustats.accounting.matching import ID_REUSED_AFTER, Match
from gpustats.ledger.models import Job, JobAlias, State


def keep_ids(state: State, old_jobs: list[Job], new_jobs: list[Job], matches: list[Match]) -> None:
    """Gives each new job the oldest id that it continues, or else an unused one. Other ids become its aliases."""
    job_by_run_id = {}
    for job, match in zip(new_jobs, matches, strict=True):
        for run in match.runs:
            job_by_run_id[run.id] = job

    for old_job in old_jobs:
        successor = job_by_run_id.get(old_job.last_run_id or 0) or _nearest(old_job, new_jobs)
        if successor is None:
            JobAlias.objects.filter(job_id=old_job.id).delete()
        elif successor.id is None:
            successor.id = old_job.id
        else:
            JobAlias.objects.filter(job_id=old_job.id).update(job_id=successor.id)
            JobAlias.objects.create(id=old_job.id, job_id=successor.id)

    for job in new_jobs:
        if job.id is None:
            job.id = state.next_job_id
            state.next_job_id += 1


def _nearest(old_job: Job, new_jobs: list[Job]) -> Job | None:
    """Returns the new job that is nearest in time to an old one, of those with its label if there are any."""
    candidates = [job for job in new_jobs if _may_continue(old_job, job)]
    same_label = [job for job in candidates if job.label == old_job.label]
    return min(same_label or candidates, key=lambda job: _seconds_between(old_job, job), default=None)


def _may_continue(old_job: Job, job: Job) -> bool:
    if _seconds_between(old_job, job) > ID_REUSED_AFTER:
        return False
    if job.label == old_job.label or old_job.is_snapshot:  # a snapshot names no cluster or node
        return True
    return not set(job.node_names).isdisjoint(old_job.node_names)


def _seconds_between(job: Job, other: Job) -> float:
    """Returns the time between two jobs, which is negative by as much as they overlap."""
    return max(job.start, other.start) - min(job.end, other.end)
