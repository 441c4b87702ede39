"""Running jobs: what Prometheus says of them now, paired with what the ledger has stored."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.db.models import Q

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.matching import ID_REUSED_AFTER
from gpustats.ledger import job_search, lock
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Job
from gpustats.lib import quick
from gpustats.reports import live_nodes, tiers
from gpustats.reports.tiers import Tier
from gpustats.telemetry import live
from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.client import PrometheusError
from gpustats.telemetry.live import DeviceNow, JobKey, JobNow

MAX_IDS_IN_A_QUERY = 99  # for more jobs than this, every device is asked for


@dataclass(frozen=True)
class LiveJob:
    """A job as Prometheus has it now, as the ledger has it, or both."""

    tier: Tier
    now: JobNow | None
    stored: Job | None

    @property
    def cluster(self) -> str:
        if self.stored:
            return self.stored.cluster
        return self.now.label if self.now else ""

    @property
    def raw_id(self) -> str:
        if self.stored:
            return self.stored.raw_id
        return self.now.job_id if self.now else ""


@dataclass(frozen=True)
class JobOnDevices:
    job: LiveJob
    devices: list[DeviceNow]
    measured: JobNow | None  # None if none of the devices has a valid reading


def find_job(job_id: str) -> tuple[list[LiveJob], Exception | None]:
    """Returns the newest job with this id in each cluster, and the error of any source that could not be asked."""
    is_raw_id = job_id.isdigit()
    if is_raw_id:
        stored, failure = _read_stored(lambda: quick.rows(Job, "raw_id", job_id))
        raw_ids = [job_id]
    else:
        stored, failure = _read_stored(lambda: Job.objects.filter(job_search.has_id(job_id)))
        raw_ids = sorted({job.raw_id for job in stored})

    # The id may be running in one cluster and have ended in another, so the database's tier is kept for each.
    by_cluster = {job.cluster: LiveJob("database", None, job) for job in stored if job.gpu_seconds}
    ask = Asker()
    for raw_id in raw_ids:
        answer = tiers.first_answer(
            rules=partial(live.jobs_from_rules, ask, raw_id),
            direct=partial(live.jobs_from_series, ask, raw_id),
        )
        for job in _pair_with_stored(answer.tier, answer.rows, stored):
            if job.stored or is_raw_id:  # series carry only raw ids
                by_cluster[job.cluster] = job
        if answer.failure:
            if tiers.relies_on_prometheus():
                failure = failure or answer.failure
            break
    return list(by_cluster.values()), failure


def running_jobs() -> tiers.Answer[LiveJob]:
    """Returns every running job that has GPU figures. Raises PrometheusError only if the database cannot stand in."""
    ask = Asker()
    answer = tiers.first_answer(
        rules=lambda: _running_by_rules(ask),
        direct=lambda: _running_by_series(ask),
        database=_running_by_database,
    )
    if not answer.failure:
        return answer
    if not settings.HISTORY_ENABLED or not lock.state().horizon:
        raise answer.failure
    return replace(answer, tier="database")


def _running_by_rules(ask: Asker) -> list[LiveJob] | None:
    """Returns the jobs that the rules list, and asks the raw series for what they leave out.

    The rules know no nodes, and the original's miss whole jobs, such as those on MIG.
    """
    listed = live.jobs_from_rules(ask)
    if listed is None:
        return None
    stored = _stored_candidates(listed)
    jobs = _pair_with_stored("rules", listed, stored)

    without_nodes = {job.now.key: job.now for job in jobs if job.now and not job.stored}
    still_open = {(job.label, job.raw_id) for job in stored if not job.is_complete}
    missed = still_open - {now.key for now in listed}
    from_series = _ask_series_about(ask, [*without_nodes, *missed])

    for now in from_series:
        if from_rules := without_nodes.get(now.key):
            from_rules.nodes = now.nodes
            from_rules.model = now.model
    recovered = [now for now in from_series if now.key in missed]
    return jobs + _pair_with_stored("direct", recovered, stored)


def _ask_series_about(ask: Asker, keys: list[JobKey]) -> list[JobNow]:
    """Returns nothing on a failure, as the rules have already given an answer."""
    cluster = settings.LIVE_FILTER.cluster
    raw_ids = sorted({raw_id for label, raw_id in keys if cluster in (None, label)})
    if not raw_ids:
        return []
    try:
        devices = live.devices(ask, raw_ids if len(raw_ids) <= MAX_IDS_IN_A_QUERY else None)
    except PrometheusError:
        return []
    return live.jobs_on(devices)


def _running_by_series(ask: Asker) -> list[LiveJob]:
    running = live.jobs_from_series(ask)
    return _pair_with_stored("direct", running, _stored_candidates(running))


def _running_by_database(prometheus_answered: bool) -> list[LiveJob]:
    stored = Job.objects.filter(job_search.OPEN, gpu_seconds__gt=0, **tiers.in_live_cluster("label"))
    if prometheus_answered:
        # It knows of no job, so they have all ended, but for those that a recent capture saw.
        stored = stored.filter(job_search.seen_by_last_capture(), last_seen__gt=time.time() - QUIET_SECONDS)
    return [LiveJob("database", None, job) for job in stored]


def jobs_on_devices(caller: Caller, cluster: str | None, job_id: str | None) -> tuple[Tier, list[JobOnDevices]]:
    """Returns the jobs that the devices name, and any more that Slurm says are running."""
    tier, devices = live_nodes.all_devices()
    devices_by_job = live.by_job(devices)
    measured = {now.key: now for now in live.jobs_on(devices)}
    named = []
    for key in devices_by_job:
        label, raw_id = key
        named.append(measured.get(key) or JobNow(label, raw_id, utilization=0, memory=None, gpu_count=0))

    is_named = Q(raw_id__in={now.job_id for now in named})
    stored = list(Job.objects.filter(is_named | job_search.RUNNING_IN_SLURM).order_by("start"))
    jobs = _pair_with_stored(tier, named, stored)
    paired_ids = {job.stored.id for job in jobs if job.stored}
    for stored_job in stored:
        if stored_job.id not in paired_ids and job_search.is_running_in_slurm(stored_job):
            jobs.append(LiveJob(tier, None, stored_job))

    rows = []
    for job in only_visible(jobs, caller):
        display_id = job.stored.display_id if job.stored else job.raw_id
        if cluster not in (None, job.cluster) or job_id not in (None, job.raw_id, display_id):
            continue
        if job.now:
            rows.append(JobOnDevices(job, devices_by_job[job.now.key], measured.get(job.now.key)))
        else:
            rows.append(JobOnDevices(job, devices=[], measured=None))
    rows.sort(key=lambda row: (row.job.cluster, len(row.job.raw_id), row.job.raw_id))
    return tier, rows


def only_visible(jobs: list[LiveJob], caller: Caller | None) -> list[LiveJob]:
    """Returns the jobs whose present run a caller may see. With no caller, the original's routes are open to all."""
    return [job for job in as_visible(jobs, caller) if not (job.stored and job.stored.has_moved_on)]


def as_visible(jobs: list[LiveJob], caller: Caller | None) -> list[LiveJob]:
    """Returns the jobs of which a caller may see any run, each with only those runs."""
    if caller is None or caller.sees_everything:
        return jobs
    stored_ids = [job.stored.id for job in jobs if job.stored]
    visible_by_id = {job.id: job for job in visible_jobs(caller).filter(id__in=stored_ids)}
    shown = []
    for job in jobs:
        visible = visible_by_id.get(job.stored.id) if job.stored else None
        if visible and visible.has_moved_on:
            shown.append(LiveJob("database", None, visible))
        elif visible:
            shown.append(replace(job, stored=visible))
    return shown


def _stored_candidates(running: list[JobNow]) -> list[Job]:
    """Returns the stored jobs that have one of these ids, or that capture still sees."""
    wanted = Q(raw_id__in={now.job_id for now in running}) | job_search.seen_by_last_capture()
    stored, _ = _read_stored(lambda: Job.objects.filter(wanted))
    return stored


def _read_stored(query: Callable[[], Iterable[Job]]) -> tuple[list[Job], Exception | None]:
    """Returns the jobs, oldest first, or the error of a database that is down. Live figures work without it."""
    if not settings.HISTORY_ENABLED:
        return [], None
    try:
        return sorted(query(), key=lambda job: job.start), None
    except (OperationalError, InterfaceError) as error:
        return [], error


def _pair_with_stored(tier: Tier, running: list[JobNow], stored: list[Job]) -> list[LiveJob]:
    """Gives each job of Prometheus's its stored job, if any. `stored` is oldest first, so that the newest wins."""
    reused_before = time.time() - ID_REUSED_AFTER
    measured: dict[JobKey, Job] = {}
    unmeasured: dict[JobKey, Job] = {}
    for job in stored:
        if job.end <= reused_before:
            continue
        if job.last_seen:
            measured[job.label, job.raw_id] = job
        else:
            # Slurm reported it before any reading, so it has no label yet.
            unmeasured["", job.raw_id] = job
            unmeasured[job.cluster, job.raw_id] = job

    paired = []
    for now in running:
        stored_job = measured.get(now.key) or unmeasured.get(now.key)
        if stored_job and job_search.has_ended_in_slurm(stored_job):
            continue  # only a stale mapping file names it
        paired.append(LiveJob(tier, now, stored_job))
    return paired
