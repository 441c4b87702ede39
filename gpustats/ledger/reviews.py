"""Reads jobs' timelines in the background, and keeps what lists need of them."""

import math
import time
from collections.abc import Iterator

import numpy as np
from django.db.models import F, Value
from django.db.models.functions import Greatest

from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, timelines
from gpustats.ledger.models import Job, Review
from gpustats.ledger.timelines import JobTimeline

MOST_BUCKETS = 10_080  # a week by the minute
SPARKLINE_POINTS = 24
UNMEASURED = 255
MINUTES_AT_ONCE = 400_000  # of devices


def catch_up(budget: float = math.inf) -> None:
    """Reviews the jobs that have changed, and the running ones that have grown by a tenth or five minutes."""
    deadline = time.monotonic() + budget
    enough = Greatest(Value(300.0), (F("last_seen") - F("first_seen")) / 10)
    grown = Job.objects.filter(closed_at=None, last_seen__gte=F("review__until") + enough)
    due = {*grown.values_list("id", flat=True), *Job.objects.filter(is_reviewed=False).values_list("id", flat=True)}
    for ids in bulk.batches(sorted(due, reverse=True)):
        for batch in _by_size(list(Job.objects.filter(id__in=ids).order_by("-last_seen"))):
            with bulk.no_garbage_collection():
                _store(batch, timelines.of_jobs(batch, MOST_BUCKETS))
            if time.monotonic() > deadline:
                return


def _by_size(jobs: list[Job]) -> Iterator[list[Job]]:
    batch, minutes = [], 0.0
    for job in jobs:
        batch.append(job)
        minutes += job.gpu_count * min(((job.last_seen or 0) - (job.first_seen or 0)) / 60, MOST_BUCKETS)
        if minutes > MINUTES_AT_ONCE:
            yield batch
            batch, minutes = [], 0
    yield from [batch] if batch else []


def _store(jobs: list[Job], found: dict[int, JobTimeline]) -> None:
    # Once its timeline is pruned, a job keeps the review that it has.
    rows = [(job.id, job.last_seen, sparkline(found[job.id])) for job in jobs if found[job.id].devices]
    with bulk.writing():
        now = Job.objects.filter(id__in=[job.id for job in jobs]).values_list(
            "id", "closed_at", "readings", "last_run_id"
        )
        was = {job.id: (job.closed_at, job.readings, job.last_run_id) for job in jobs}
        # A running job has always moved on, and is reviewed again when it has grown.
        current = {job_id for job_id, *facts in now if was[job_id] == tuple(facts) or facts[0] is None}
        bulk.write(
            Review._meta.db_table, ["job_id", "until", "sparkline"], [r for r in rows if r[0] in current], ["job_id"]
        )
        Job.objects.filter(id__in=current, is_reviewed=False).update(is_reviewed=True)


def sparkline(timeline: JobTimeline) -> bytes:
    """Mean utilization, a byte a point."""
    measured = sum(series.values[Channel.MEASURED] for series in timeline.devices)
    busy = sum(
        np.nan_to_num(series.values[Channel.UTILIZATION]) * series.values[Channel.MEASURED]
        for series in timeline.devices
    )
    both = np.array([busy, measured])
    points = min(SPARKLINE_POINTS, both.shape[1])
    busy, measured = np.add.reduceat(both, np.arange(points) * both.shape[1] // points, axis=1)
    return bytes(round(total / time) if time else UNMEASURED for total, time in np.array([busy, measured]).T.tolist())
