"""Deletes old detail, as the retention settings say. Totals and findings stay."""

import time

from django.conf import settings
from django.db.models import Exists, Min, OuterRef, QuerySet

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, lock
from gpustats.ledger.models import Job, Review, Timeline
from gpustats.lib import times
from jobs.models import Run


def prune() -> None:
    if settings.KEEP_TIMELINE_DAYS:
        _prune_timelines(before=time.time() - settings.KEEP_TIMELINE_DAYS * times.DAY)
    if settings.KEEP_CPU_JOB_DAYS:
        _prune_cpu_runs(before=time.time() - settings.KEEP_CPU_JOB_DAYS * times.DAY)


def _prune_timelines(before: float) -> None:
    # Findings come from timelines, so those of jobs that await their review are spared.
    unreviewed_from = Job.objects.filter(review__is_due=True).aggregate(first=Min("start"))["first"]
    if unreviewed_from:
        before = min(before, unreviewed_from)
    _delete(Timeline.objects.filter(start__lt=before // HOUR * HOUR))
    with lock.writing():
        Review.objects.filter(picture__isnull=False, job__closed_at__lt=before).update(picture=None)


def _prune_cpu_runs(before: float) -> None:
    old_runs = Run.objects.filter(has_gpus=False, change=Run.Change.NONE, end__lt=before)
    # Where Slurm records no GPUs, a job that we measured looks CPU-only too.
    gpu_jobs = Job.objects.filter(raw_id=OuterRef("job_id"), end__gte=OuterRef("submit"))
    _delete(old_runs.filter(~Exists(gpu_jobs)))


def _delete(rows: QuerySet[Timeline] | QuerySet[Run]) -> None:
    """Deletes rows in batches, so that capture never waits long for the lock."""
    for batch in bulk.batches(list(rows.values_list("id", flat=True))):
        with lock.writing():
            rows.filter(id__in=batch).delete()
