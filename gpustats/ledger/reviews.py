"""Reads jobs' timelines in the background, and keeps their findings and sparklines."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
from django.conf import settings
from django.db.models import F, QuerySet, Sum, Value
from django.db.models.functions import Greatest

from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import find_coverage
from gpustats.accounting.findings.kinds import Finding
from gpustats.accounting.findings.review import Error, Evidence, low_coverage, review
from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, doubts, lock, models, timelines
from gpustats.ledger.models import Hold, Job
from gpustats.ledger.timelines import JobTimeline

RULES_VERSION = 2  # raise it when a finding's rule changes, so that stored findings are worked out again
MOST_BUCKETS = 10_080  # a week by the minute
SPARKLINE_POINTS = 24
UNMEASURED = 255
MINUTES_AT_ONCE = 400_000  # of devices


def catch_up(budget: float = math.inf) -> None:
    """Reviews the jobs that have changed, and the running ones that have grown by a tenth or five minutes."""
    deadline = time.monotonic() + budget
    _notice_new_thresholds()
    enough = Greatest(Value(300.0), (F("last_seen") - F("first_seen")) / 10)
    grown = Job.objects.filter(closed_at=None, last_seen__gte=F("review__until") + enough)
    due = {
        *grown.values_list("id", flat=True),
        *models.Review.objects.filter(is_due=True).values_list("job_id", flat=True),
    }
    for ids in bulk.batches(sorted(due, reverse=True)):
        for batch in _by_size(list(Job.objects.filter(id__in=ids).order_by("-last_seen"))):
            with bulk.no_garbage_collection():
                _store(batch, timelines.of_jobs(batch, MOST_BUCKETS))
            if time.monotonic() > deadline:
                return


def _notice_new_thresholds() -> None:
    thresholds = asdict(settings.FINDING_THRESHOLDS) | {"rules": RULES_VERSION}
    if lock.state().basis.get("thresholds") != thresholds:
        with lock.writing() as state:
            oldest = models.Timeline.objects.order_by("start").values_list("start", flat=True).first() or 0
            models.Review.objects.filter(is_due=False, job__first_seen__gte=oldest).update(is_due=True)
            state.basis["thresholds"] = thresholds


def _by_size(jobs: list[Job]) -> Iterator[list[Job]]:
    batch, minutes = [], 0.0
    for job in jobs:
        batch.append(job)
        minutes += job.gpu_count * min(((job.last_seen or 0) - (job.first_seen or 0)) / 60, MOST_BUCKETS)
        if minutes > MINUTES_AT_ONCE:
            yield batch
            batch, minutes = [], 0
    if batch:
        yield batch


def _store(jobs: list[Job], found: dict[int, JobTimeline]) -> None:
    # Once its timeline is pruned, a job keeps the review that it has.
    done = {job.id: job for job in jobs if _is_whole(job, found[job.id])}
    reviews = [(job.id, job.last_seen, False, sparkline(found[job.id])) for job in done.values()]
    holds, horizon = doubts.holds_by_job(jobs), lock.state().horizon
    findings = [
        (job.id, *finding) for job in done.values() for finding in _review(job, found[job.id], holds[job.id], horizon)
    ]
    was = {job.id: (job.closed_at, job.readings, job.held_seconds) for job in jobs}
    with lock.writing():
        now = Job.objects.filter(id__in=list(was)).values_list("id", "closed_at", "readings", "held_seconds")
        # A running job has always moved on, and is reviewed again when it has grown.
        current = {job_id for job_id, *facts in now if was[job_id] == tuple(facts) or facts[0] is None}
        models.Finding.objects.filter(job_id__in=current.intersection(done)).delete()
        bulk.write(
            models.Finding._meta.db_table, ["job_id", *Finding._fields], [r for r in findings if r[0] in current]
        )
        columns = ["job_id", "until", "is_due", "sparkline"]
        bulk.write(models.Review._meta.db_table, columns, [r for r in reviews if r[0] in current], key=["job_id"])
        models.Review.objects.filter(job_id__in=current.difference(done)).update(is_due=False)


def _is_whole(job: Job, timeline: JobTimeline) -> bool:
    measured = sum(series.values[Channel.MEASURED].sum() for series in timeline.devices)
    return bool(timeline.devices) and (not job.is_complete or measured > 0.9 * job.device_seconds)


def _review(job: Job, timeline: JobTimeline, holds: list[Hold], horizon: int) -> list[Finding]:
    limits = settings.FINDING_THRESHOLDS
    if job.is_snapshot or (job.end - job.start < 60 * limits.shortest_minutes and not timeline.xids):
        return []
    devices, memory = [one.device for one in timeline.devices], [one.memory_mib for one in timeline.devices]
    times, values = np.array(timeline.times, float), timeline.values
    activity = Activity.of(devices, memory, times, values, job.engine_seconds > 0)
    edges = np.append(times, times[-1] + 60 * timeline.step)
    if not job.is_complete:
        # Slurm's word of a running job is often newer than the last capture, and the time between is no outage.
        edges = np.minimum(edges, horizon)
    evidence = Evidence(
        activity=activity,
        coverage=find_coverage(activity, times, edges, values[:, Channel.SEEN], holds, job.gpu_count),
        doubt=doubts.of_job(job, holds, timeline),
        errors=[Error(xid.time, xid.node, xid.gpu, xid.code) for xid in timeline.xids],
    )
    return review(job, evidence, not job.is_complete, limits)


def findings(job: Job) -> list[Finding]:
    """Up to date: a job that has changed since its review is looked at afresh."""
    is_current = job.is_complete and not models.Review.objects.filter(job=job, is_due=True).exists()
    timeline = None if is_current else timelines.of_job(job, MOST_BUCKETS)
    if timeline and _is_whole(job, timeline):
        found = _review(job, timeline, doubts.holds_by_job([job])[job.id], lock.state().horizon)
    else:
        found = [Finding(*row) for row in job.findings.order_by("id").values_list(*Finding._fields)]
    unmeasured = None if job.is_snapshot else low_coverage(job, settings.FINDING_THRESHOLDS)
    return [unmeasured, *found] if unmeasured else found


def recoverable(jobs: QuerySet[Job], by: str) -> list[tuple[str, float]]:
    """GPU-seconds by `code` or `job__user`, most first."""
    found = models.Finding.objects.filter(job__in=jobs, gpu_seconds__gt=0).values_list(by)
    return list(found.annotate(seconds=Sum("gpu_seconds")).order_by("-seconds"))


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
