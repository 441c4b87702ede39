"""Reads jobs' timelines in the background, and keeps their findings and sparklines."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from django.conf import settings
from django.db.models import F, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import find_coverage
from gpustats.accounting.findings.kinds import Finding
from gpustats.accounting.findings.review import Error, Evidence, low_coverage, review
from gpustats.accounting.health.harm import FINDING_CODE, Harm, in_place_of_blame
from gpustats.accounting.samples import or_zero
from gpustats.accounting.timeline import Channel
from gpustats.ledger import bulk, doubts, lock, models, pictures, timelines
from gpustats.ledger.health import harms
from gpustats.ledger.models import Hold, Job
from gpustats.ledger.timelines import JobTimeline

RULES_VERSION = 4  # raise it when a finding's rule changes, so that stored findings are worked out again
MOST_BUCKETS = 10_080  # a week by the minute
SPARKLINE_POINTS = 24
UNMEASURED = 255  # in a sparkline
DEVICE_MINUTES_AT_ONCE = 400_000
LEAST_GROWTH_SECONDS = 300.0
MOST_GROWTH_SECONDS = 3600.0
LEAST_KEPT_FRACTION = 0.9  # of a complete job's measured time; a timeline with less has been pruned


class Result(NamedTuple):
    job: Job
    sparkline: bytes
    findings: list[Finding]
    picture: bytes | None = None


def catch_up(budget: float = math.inf) -> None:
    """Reviews the jobs that are due, newest first, for about `budget` seconds."""
    deadline = time.monotonic() + budget
    _notice_new_thresholds()
    for job_ids in bulk.batches(sorted(_due_job_ids(), reverse=True)):
        jobs = list(Job.objects.filter(id__in=job_ids).order_by("-last_seen"))
        for batch in _by_size(jobs):
            with bulk.no_garbage_collection():
                _review_and_store(batch)
            if time.monotonic() > deadline:
                return


def _due_job_ids() -> set[int]:
    """Returns the jobs that have changed, and the running ones that have grown by a tenth, or by an hour."""
    tenth = (F("last_seen") - F("first_seen")) / 10
    growth = Least(Greatest(tenth, Value(LEAST_GROWTH_SECONDS)), Value(MOST_GROWTH_SECONDS))
    grown = Job.objects.filter(closed_at=None, last_seen__gte=F("review__until") + growth)
    changed = models.Review.objects.filter(is_due=True)
    return {*grown.values_list("id", flat=True), *changed.values_list("job_id", flat=True)}


def _notice_new_thresholds() -> None:
    """Makes every job that still has its timeline due, if the thresholds or rules have changed."""
    thresholds = asdict(settings.FINDING_THRESHOLDS) | {"rules": RULES_VERSION}
    if lock.state().basis.get("thresholds") != thresholds:
        with lock.writing() as state:
            oldest = models.Timeline.objects.order_by("start").values_list("start", flat=True).first() or 0
            models.Review.objects.filter(is_due=False, job__first_seen__gte=oldest).update(is_due=True)
            state.basis["thresholds"] = thresholds


def _by_size(jobs: list[Job]) -> Iterator[list[Job]]:
    """Yields batches whose timelines fit in memory together."""
    batch = []
    device_minutes = 0.0
    for job in jobs:
        batch.append(job)
        minutes = ((job.last_seen or 0) - (job.first_seen or 0)) / 60
        device_minutes += job.gpu_count * min(minutes, MOST_BUCKETS)
        if device_minutes > DEVICE_MINUTES_AT_ONCE:
            yield batch
            batch = []
            device_minutes = 0
    if batch:
        yield batch


def _review_and_store(jobs: list[Job]) -> None:
    """Reviews jobs without the lock, and stores the results of those that have not changed meanwhile."""
    harms_by_job = harms.of_jobs(jobs)
    results = _results(jobs, harms_by_job)  # once its timeline is pruned, a job keeps the review that it has
    with lock.writing():
        latest_harms = harms.of_jobs(jobs)
        unchanged_ids = {
            job_id for job_id in _unchanged_job_ids(jobs) if (job_id in latest_harms) == (job_id in harms_by_job)
        }
        harms.store(unchanged_ids, latest_harms)
        _store([result for job_id, result in results.items() if job_id in unchanged_ids])
        models.Review.objects.filter(job_id__in=unchanged_ids - results.keys()).update(is_due=False, picture=None)


def _results(jobs: list[Job], harms_by_job: dict[int, list[Harm]]) -> dict[int, Result]:
    """Reviews the jobs that still have their timelines, and returns the results by our id."""
    timeline_by_job = timelines.of_jobs(jobs, MOST_BUCKETS)
    holds_by_job = doubts.holds_by_job(jobs)
    horizon = lock.state().horizon
    results = {}
    for job in jobs:
        timeline = timeline_by_job[job.id]
        job_harms = harms_by_job.get(job.id, [])
        if _is_whole(job, timeline):
            job_findings = _review(job, timeline, holds_by_job[job.id], horizon)
            job_findings = in_place_of_blame(job_findings, job_harms)
            results[job.id] = Result(job, sparkline(timeline), job_findings, pictures.pack(job, timeline))
        elif not job.device_seconds:  # it may have been given a card that was missing
            results[job.id] = Result(job, b"", in_place_of_blame([], job_harms))
    return results


def of_parts(jobs: list[Job]) -> dict[int, Result]:
    """Reviews those of the jobs that are parts. What is stored is of whole jobs, so it tells of other runs too."""
    results = {}
    for batch in _by_size([job for job in jobs if job.is_part]):
        results.update(_results(batch, harms.of_jobs(batch)))
    return results


def _unchanged_job_ids(jobs: list[Job]) -> set[int]:
    """Returns the jobs that are still stored as they were loaded.

    Running jobs count too. They have always moved on, and are reviewed again when they have grown.
    """
    loaded = {job.id: (job.closed_at, job.readings, job.held_seconds) for job in jobs}
    stored = Job.objects.filter(id__in=list(loaded)).values_list("id", "closed_at", "readings", "held_seconds")
    unchanged_ids = set()
    for job_id, closed_at, readings, held_seconds in stored:
        if closed_at is None or loaded[job_id] == (closed_at, readings, held_seconds):
            unchanged_ids.add(job_id)
    return unchanged_ids


def _store(results: list[Result]) -> None:
    """Replaces jobs' findings and reviews. Call it with the lock held."""
    finding_rows = []
    review_rows = []
    for result in results:
        finding_rows += [(result.job.id, *finding) for finding in result.findings]
        review_rows.append((result.job.id, result.job.last_seen, False, result.sparkline, result.picture))
    models.Finding.objects.filter(job_id__in=[result.job.id for result in results]).delete()
    bulk.write(models.Finding._meta.db_table, ["job_id", *Finding._fields], finding_rows)
    review_columns = ["job_id", "until", "is_due", "sparkline", "picture"]
    bulk.write(models.Review._meta.db_table, review_columns, review_rows, key=["job_id"])


def _is_whole(job: Job, timeline: JobTimeline) -> bool:
    """Returns whether enough of a job's timeline is left to review it."""
    if not timeline.devices:
        return False
    if not job.is_complete:
        return True
    measured_seconds = sum(series.values[Channel.MEASURED].sum() for series in timeline.devices)
    return bool(measured_seconds > LEAST_KEPT_FRACTION * job.device_seconds)


def _review(job: Job, timeline: JobTimeline, holds: list[Hold], horizon: int) -> list[Finding]:
    """Gathers the evidence on a job, and returns its findings."""
    limits = settings.FINDING_THRESHOLDS
    is_short = job.end - job.start < 60 * limits.shortest_minutes
    if job.is_snapshot or (is_short and not timeline.xids):
        return []
    devices = [series.device for series in timeline.devices]
    memory = [series.memory_mib for series in timeline.devices]
    times = np.array(timeline.times, float)
    values = timeline.values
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
    """Returns a job's findings. A job that has changed since its review is looked at afresh."""
    job_findings = in_place_of_blame(_timeline_findings(job), harms.of_jobs([job]).get(job.id, []))
    if not job.is_snapshot and (coverage_finding := low_coverage(job, settings.FINDING_THRESHOLDS)):
        return [coverage_finding, *job_findings]
    return job_findings


def _timeline_findings(job: Job) -> list[Finding]:
    if job.is_part:
        result = of_parts([job]).get(job.id)
        return result.findings if result else []
    if not _review_will_do(job):
        timeline = timelines.of_job(job, MOST_BUCKETS)
        if _is_whole(job, timeline):
            holds = doubts.holds_by_job([job])[job.id]
            return _review(job, timeline, holds, lock.state().horizon)
    return [Finding(*row) for row in job.findings.order_by("id").values_list(*Finding._fields)]


def _review_will_do(job: Job) -> bool:
    review = models.Review.objects.filter(job=job)
    if job.is_complete:
        return not review.filter(is_due=True).exists()
    # A large job takes long to look at afresh, and a little more time seldom changes its findings.
    recent_from = (job.last_seen or 0) - 2 * MOST_GROWTH_SECONDS
    return pictures.is_large(job) and review.filter(is_due=False, until__gte=recent_from).exists()


def recoverable(jobs: QuerySet[Job], by: str) -> list[tuple[str, float]]:
    """Returns the GPU-seconds that findings could recover, by `code` or `job__user`, most first."""
    groups = models.Finding.objects.filter(job__in=jobs, gpu_seconds__gt=0)
    if by != "code":
        groups = groups.exclude(code=FINDING_CODE)  # no user can recover what a GPU's error took
    return list(groups.values_list(by).annotate(seconds=Sum("gpu_seconds")).order_by("-seconds"))


def sparkline(timeline: JobTimeline) -> bytes:
    """Returns the job's mean utilization over time, with a byte for each point."""
    values = timeline.values
    measured = values[:, Channel.MEASURED]  # devices × buckets
    busy = or_zero(values[:, Channel.UTILIZATION]) * measured

    buckets = measured.shape[1]
    points = min(SPARKLINE_POINTS, buckets)
    first_buckets = np.arange(points) * buckets // points
    busy_by_point = np.add.reduceat(busy.sum(axis=0), first_buckets).tolist()
    measured_by_point = np.add.reduceat(measured.sum(axis=0), first_buckets).tolist()
    return bytes(
        round(busy_sum / seconds) if seconds else UNMEASURED
        for busy_sum, seconds in zip(busy_by_point, measured_by_point, strict=True)
    )
