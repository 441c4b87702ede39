"""Deletes old detail, as the retention settings say. Totals and findings stay."""

import time

from django.conf import settings
from django.db.models import Exists, Min, OuterRef, QuerySet

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, lock
from gpustats.ledger.models import Job, Timeline
from gpustats.lib import times
from jobs.models import Run


def prune() -> None:
    if days := settings.KEEP_TIMELINE_DAYS:
        # Findings come from timelines, so those of jobs that await their review are spared.
        awaited = Job.objects.filter(review__is_due=True).aggregate(first=Min("start"))["first"] or times.LATEST
        _delete(Timeline.objects.filter(start__lt=min(time.time() - days * times.DAY, awaited) // HOUR * HOUR))
    if days := settings.KEEP_CPU_JOB_DAYS:
        old = Run.objects.filter(has_gpus=False, change=Run.Change.NONE, end__lt=time.time() - days * times.DAY)
        # Where Slurm records no GPUs, a job that we measured looks CPU-only too.
        _delete(old.filter(~Exists(Job.objects.filter(raw_id=OuterRef("job_id"), end__gte=OuterRef("submit")))))


def _delete(rows: QuerySet[Timeline] | QuerySet[Run]) -> None:
    """In batches, so that capture never waits long for the lock."""
    for batch in bulk.batches(list(rows.values_list("id", flat=True))):
        with lock.writing():
            rows.filter(id__in=batch).delete()
