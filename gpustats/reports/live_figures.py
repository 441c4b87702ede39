"""The figures of running jobs over a recent range, for the original's report."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import F, Sum, Value
from django.db.models.functions import Greatest

from gpustats.access.callers import Caller
from gpustats.accounting import figures
from gpustats.accounting.measurements import HOUR
from gpustats.ledger.models import Job, Measurement
from gpustats.lib import times
from gpustats.reports import live_jobs
from gpustats.reports.live_jobs import LiveJob
from gpustats.reports.tiers import Tier
from gpustats.telemetry.live import JobNow

NOT_IN_PROMETHEUS = JobNow(label="", job_id="", utilization=0, memory=None, gpu_count=0)


class GpuTime(NamedTuple):
    gpu_seconds: float = 0
    busy_seconds: float = 0


@dataclass(frozen=True)
class JobFigures:
    raw_id: str
    cluster: str
    user: str
    account: str
    utilization: float
    gpu_count: int
    nodes: list[str]
    model: str
    gpu_seconds: float
    busy_seconds: float
    elapsed_seconds: float

    @property
    def wasted_seconds(self) -> float:
        return self.gpu_seconds - self.busy_seconds


@dataclass(frozen=True)
class Report:
    tier: Tier
    jobs: list[JobFigures]
    utilization: float
    wasted_seconds: float


def of_running_jobs(range_seconds: int, cluster: str | None, caller: Caller | None) -> Report:
    answer = live_jobs.running_jobs()
    in_cluster = [job for job in answer.rows if cluster in (None, job.cluster)]
    jobs = over_range(live_jobs.only_visible(in_cluster, caller), range_seconds)

    gpu_seconds = sum(job.gpu_seconds for job in jobs)
    busy_seconds = sum(job.busy_seconds for job in jobs)
    if gpu_seconds:
        utilization = figures.percent(busy_seconds, gpu_seconds)
    else:
        # Nothing is captured yet, so each job counts by its GPUs.
        weighted = sum(job.utilization * job.gpu_count for job in jobs)
        gpu_count = sum(job.gpu_count for job in jobs)
        utilization = figures.percent(weighted, 100 * gpu_count)
    return Report(answer.tier, jobs, utilization or 0, wasted_seconds=gpu_seconds - busy_seconds)


def of_job(job: LiveJob, range_seconds: int) -> JobFigures:
    if not job.now and job.stored and job.stored.is_complete:
        range_seconds = times.LATEST  # a finished job may lie before the range, and is given whole
    return over_range([job], range_seconds)[0]


def over_range(jobs: list[LiveJob], range_seconds: int) -> list[JobFigures]:
    """Returns each job's figures over the last `range_seconds`, in the order of their ids."""
    since = time.time() - range_seconds
    older = [job.stored for job in jobs if job.stored and job.stored.start < since]
    time_of_older = _gpu_time_since(older, since)

    rows = []
    for job in jobs:
        stored = job.stored or Job(start=since)
        now = job.now or NOT_IN_PROMETHEUS
        if stored.start < since:
            in_range = time_of_older.get(stored.id, GpuTime())
        else:
            in_range = GpuTime(stored.gpu_seconds, stored.busy_seconds)
        first_seen = max(stored.first_seen or 0, since)
        last_seen = stored.last_seen or 0
        rows.append(
            JobFigures(
                raw_id=job.raw_id,
                cluster=job.cluster,
                user=stored.user,
                account=stored.account,
                utilization=_utilization(in_range, job.now, stored),
                gpu_count=stored.gpu_count or now.gpu_count,
                nodes=stored.node_names or now.nodes,
                model=stored.model or now.model,
                gpu_seconds=in_range.gpu_seconds,
                busy_seconds=in_range.busy_seconds,
                elapsed_seconds=max(last_seen - first_seen, 0),
            )
        )
    return sorted(rows, key=lambda row: (len(row.raw_id), row.raw_id, row.cluster))


def _gpu_time_since(jobs: list[Job], since: float) -> dict[int, GpuTime]:
    """Adds up each job's measurements. One that spans `since` counts in proportion."""
    part_in_range = F("share") * (F("last") - Greatest("first", Value(since))) / (F("last") - F("first"))
    job_by_id = {job.id: job for job in jobs}
    measurements = Measurement.objects.filter(job_id__in=list(job_by_id), hour__gt=since - HOUR, last__gt=since)
    sums = measurements.values_list("job_id", "run_id").annotate(
        gpu=Sum(F("gpu_seconds") * part_in_range),
        busy=Sum(F("busy_seconds") * part_in_range),
    )
    time_by_job: dict[int, GpuTime] = {}
    for job_id, run_id, gpu_seconds, busy_seconds in sums:
        if job_by_id[job_id].has_run(run_id):
            so_far = time_by_job.get(job_id, GpuTime())
            time_by_job[job_id] = GpuTime(so_far.gpu_seconds + gpu_seconds, so_far.busy_seconds + busy_seconds)
    return time_by_job


def _utilization(in_range: GpuTime, now: JobNow | None, stored: Job) -> float:
    """Returns the mean over the range, else the current value, else the mean over the whole job."""
    mean = figures.percent(in_range.busy_seconds, in_range.gpu_seconds)
    if mean is not None:
        return mean or 0
    if now:
        return round(now.utilization, 1) or 0
    return figures.percent(stored.busy_seconds, stored.gpu_seconds) or 0
