"""Our id for a job keeps resolving when late data merges or splits jobs."""

from gpustats.accounting.matching import ID_REUSED_AFTER, Match
from gpustats.ledger.models import Job, JobAlias, State


def keep_ids(state: State, before: list[Job], after: list[Job], matches: list[Match]) -> None:
    """Gives each job in `after` the oldest id that it continues, or else a new one."""
    by_run = {run.id: job for job, match in zip(after, matches, strict=True) for run in match.runs}
    for old in before:
        heir = by_run.get(old.last_run_id or 0) or _nearest(old, after)
        if heir is None:
            JobAlias.objects.filter(job_id=old.id).delete()
        elif heir.id is None:
            heir.id = old.id
        else:
            JobAlias.objects.filter(job_id=old.id).update(job_id=heir.id)
            JobAlias.objects.create(id=old.id, job_id=heir.id)
    for job in after:
        if job.id is None:
            job.id, state.next_job_id = state.next_job_id, state.next_job_id + 1


def _nearest(old: Job, jobs: list[Job]) -> Job | None:
    def distance(job: Job) -> tuple[bool, float]:
        return job.label != old.label, max(job.start, old.start) - min(job.end, old.end)

    def may_be(job: Job) -> bool:
        same_place = job.label == old.label or old.is_snapshot or not set(job.node_names).isdisjoint(old.node_names)
        return same_place and distance(job)[1] <= ID_REUSED_AFTER

    return min(filter(may_be, jobs), key=distance, default=None)
