"""Works out which rolled-up days a write outdates, and deletes them."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from django.db.models import Q

from gpustats.ledger import bulk
from gpustats.ledger.models import Day, Job

# A suspension is spread over the whole run, so each minute changes all the past days of these jobs.
# Rollups leave them out until they end, and readers add them.
UNSTEADY = Q(closed_at=None, is_suspended=True)


def is_unsteady(job: Job) -> bool:
    """UNSTEADY, for a job that is already loaded."""
    return job.closed_at is None and job.is_suspended


class Changed(NamedTuple):
    """A time in which usage has changed."""

    start: float
    end: float
    job_id: int | None = None  # if given, the change lasts to this job's end, as its later days refer to earlier ones


def forget_days(changes: list[Changed]) -> None:
    """Deletes the days that some changes touch. Writers leave this to the lock."""
    if not changes:
        return
    earliest = min(change.start for change in changes)
    days = list(Day.objects.filter(end__gte=earliest).order_by("start").values_list("id", "start", "end"))
    if not days:
        return
    ids, starts, ends = zip(*days, strict=True)
    spans = _spans([change for change in changes if change.start <= ends[-1]])
    outdated_ids: set[int] = set()
    for first, after_last in {(bisect_left(ends, start), bisect_right(starts, end)) for start, end in spans}:
        outdated_ids.update(ids[first:after_last])
    Day.objects.filter(id__in=outdated_ids).delete()


def _spans(changes: list[Changed]) -> list[tuple[float, float]]:
    """Returns the start and end of each change that shows in rollups."""
    end_by_job: dict[int | None, float] = {}
    unsteady_ids: set[int] = set()
    for job_ids in bulk.batches({change.job_id for change in changes if change.job_id is not None}):
        jobs = Job.objects.filter(id__in=job_ids)
        end_by_job.update(jobs.values_list("id", "end"))
        unsteady_ids.update(jobs.filter(UNSTEADY).values_list("id", flat=True))
    return [
        (change.start, max(change.end, end_by_job.get(change.job_id, change.end)))
        for change in changes
        if change.job_id not in unsteady_ids
    ]
