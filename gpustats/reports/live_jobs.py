"""The present, from the first tier that knows it: recording rules, raw series, the database."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from django.conf import settings
from django.core.cache import cache
from django.db import InterfaceError, OperationalError
from django.db.models import F, Q, Subquery, Sum, Value
from django.db.models.functions import Greatest

from gpustats.accounting import figures, timeline
from gpustats.accounting.devices import Device, short_name
from gpustats.accounting.grid import Grid
from gpustats.accounting.matching import ID_REUSED_AFTER
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import job_search, lock, measurement_store
from gpustats.ledger.ingest import node_clusters
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Job, Measurement, Node, State
from gpustats.lib import quick
from gpustats.telemetry import live
from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.client import PrometheusError

T = TypeVar("T")
CACHED_FOR = 14
NODE_MEAN_MINUTES = 5


@dataclass(frozen=True)
class Found:
    """A job as Prometheus has it now, as the ledger has it, or both."""

    tier: str
    now: live.JobNow | None
    stored: Job | None

    @property
    def cluster(self) -> str:
        return self.stored.cluster if self.stored else self.now.label if self.now else ""

    @property
    def raw_id(self) -> str:
        return self.stored.raw_id if self.stored else self.now.job_id if self.now else ""


def find_job(job_id: str) -> tuple[list[Found], Exception | None]:
    """The newest job with this id in each cluster, and why a source could not be asked, if so."""
    stored, failure = _stored(
        lambda: quick.rows(Job, "raw_id", job_id) if job_id.isdigit() else Job.objects.filter(job_search.has_id(job_id))
    )
    found = {job.cluster: Found("database", None, job) for job in stored if job.gpu_seconds}
    ask = Asker()
    try:
        for raw_id in [job_id] if job_id.isdigit() else sorted({job.raw_id for job in stored}):
            tier, running = live.running_jobs(ask, raw_id)
            for one in with_stored(tier, running, stored):
                if one.stored or job_id.isdigit():
                    found[one.cluster] = one
    except PrometheusError as error:
        # Without a Prometheus to ask, the database has the last word.
        if settings.PROMETHEUS_URL or not settings.HISTORY_ENABLED:
            failure = failure or error
    return list(found.values()), failure


def _stored(jobs: Callable[[], Iterable[Job]]) -> tuple[list[Job], Exception | None]:
    """Oldest first. A database that is down leaves the live figures."""
    try:
        return sorted(jobs(), key=lambda job: job.start) if settings.HISTORY_ENABLED else [], None
    except (OperationalError, InterfaceError) as error:
        return [], error


def with_stored(tier: str, running: list[live.JobNow], stored: Iterable[Job]) -> list[Found]:
    recent = [job for job in stored if job.end > time.time() - ID_REUSED_AFTER]
    # A job that Slurm reported before any reading has no label yet.
    unmeasured = {(label, job.raw_id): job for job in recent if not job.last_seen for label in ("", job.cluster)}
    known = unmeasured | {(job.label, job.raw_id): job for job in recent if job.last_seen}
    pairs = [(one, known.get((one.label, one.job_id))) for one in running]
    # What Slurm says has ended is only a stale mapping file.
    return [Found(tier, one, job) for one, job in pairs if job is None or job.is_active or job.state == "REQUEUED"]


@dataclass(frozen=True)
class Running:
    """A running job with its figures over some range."""

    id: int | None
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
    seconds: float


def running_jobs(over: int) -> tuple[str, list[Running]]:
    """Raises PrometheusError only when the database cannot stand in."""
    tier, found = "database", list[Found]()
    try:
        tier, found = _running_in_prometheus()
    except PrometheusError:
        if not settings.HISTORY_ENABLED or not lock.state().horizon:
            raise
    if not found and settings.HISTORY_ENABLED:
        stored = Job.objects.filter(closed_at=None, gpu_seconds__gt=0, **in_scope("label"))
        if tier != "database":  # Prometheus answered, so a job that it lacks has ended unless capture still sees it
            stored = stored.filter(last_seen__gt=time.time() - QUIET_SECONDS, last_seen__gte=lock.state().horizon)
        found = [Found("database", None, job) for job in stored]
        tier = "database" if found else tier
    return tier, over_range(found, over)


def _running_in_prometheus() -> tuple[str, list[Found]]:
    ask = Asker()
    tier, running = live.running_jobs(ask)
    still_seen = Q(closed_at=None, last_seen__gte=Subquery(State.objects.values("horizon")[:1]))
    stored, _ = _stored(lambda: Job.objects.filter(Q(raw_id__in={one.job_id for one in running}) | still_seen))
    found = with_stored(tier, running, stored)
    if tier != "rules":
        return tier, found
    # The rules know no nodes, and the original's miss whole jobs, such as those on MIG.
    listed = {(one.label, one.job_id) for one in running}
    unplaced = {(one.now.label, one.now.job_id): one.now for one in found if one.now and not one.stored}
    missed = {(job.label, job.raw_id) for job in stored if job.is_active and not job.is_complete} - listed
    ids = sorted({job_id for label, job_id in (*unplaced, *missed) if settings.LIVE_FILTER.cluster in (None, label)})
    try:
        raw = live.jobs_on(live.devices(ask, ids if len(ids) < 100 else None)) if ids else []
    except PrometheusError:
        return tier, found
    for one in raw:
        if known := unplaced.get((one.label, one.job_id)):
            known.nodes, known.model = one.nodes, one.model
    return tier, found + with_stored("direct", [one for one in raw if (one.label, one.job_id) in missed], stored)


def over_range(found: list[Found], over: int) -> list[Running]:
    since = time.time() - over
    part = F("share") * (F("last") - Greatest("first", Value(since))) / (F("last") - F("first"))
    longer = [one.stored.id for one in found if one.stored and one.stored.start < since]
    measured = Measurement.objects.filter(job_id__in=longer, hour__gt=since - HOUR, last__gt=since)
    sums = measured.values_list("job_id").annotate(gpu=Sum(F("gpu_seconds") * part), busy=Sum(F("busy_seconds") * part))
    recent = {job_id: (gpu, busy) for job_id, gpu, busy in sums}
    jobs = []
    for one in found:
        now, job = one.now or live.JobNow("", "", 0, None, 0), one.stored or Job(start=since)
        gpu, busy = recent.get(job.id, (0, 0)) if job.start < since else (job.gpu_seconds, job.busy_seconds)
        utilization = figures.percent(busy, gpu)
        if utilization is None:
            utilization = round(now.utilization, 1) if one.now else figures.percent(job.busy_seconds, job.gpu_seconds)
        seconds = max((job.last_seen or 0) - max(job.first_seen or 0, since), 0)
        shape = (job.gpu_count or now.gpu_count, job.node_names or now.nodes, job.model or now.model)
        jobs.append(
            Running(
                job.id, one.raw_id, one.cluster, job.user, job.account, utilization or 0, *shape, gpu, busy, seconds
            )
        )
    return sorted(jobs, key=lambda job: (len(job.raw_id), job.raw_id, job.cluster))


def node_devices(name: str) -> tuple[str, list[live.DeviceNow]]:
    failure = None
    try:
        if devices := live.node(Asker(), name):
            return "direct", _in_their_clusters(devices)
    except PrometheusError as error:
        failure = error
    nodes = Node.objects.filter(name__iexact=short_name(name), **in_scope("cluster"))
    devices = stored_devices(list(nodes)) if settings.HISTORY_ENABLED else []
    if failure and not devices and (settings.PROMETHEUS_URL or not settings.HISTORY_ENABLED):
        raise failure
    return "database", devices


def all_devices() -> tuple[str, list[live.DeviceNow]]:
    return cached("all devices", _all_devices)


def _all_devices() -> tuple[str, list[live.DeviceNow]]:
    with suppress(PrometheusError):
        if devices := live.devices(Asker()):
            return "direct", _in_their_clusters(devices)
    recent = Node.objects.filter(last_seen__gt=lock.state().horizon - QUIET_SECONDS, **in_scope("cluster"))
    return "database", stored_devices(list(recent), minutes=2) if settings.HISTORY_ENABLED else []


def _in_their_clusters(devices: list[live.DeviceNow]) -> list[live.DeviceNow]:
    if settings.HISTORY_ENABLED:
        with suppress(InterfaceError, OperationalError):  # live figures do not need the database
            return node_clusters.place_idle_devices(devices)
    return devices


def stored_devices(nodes: list[Node], minutes: int = NODE_MEAN_MINUTES) -> list[live.DeviceNow]:
    """Nodes as they were last captured."""
    by_device: dict[Device, list[timeline.Track]] = {}
    ends = {(node.cluster, node.name): int(-(-node.last_seen // 60)) for node in nodes}
    for hour in {end // 60 for end in ends.values()}:
        own = {key: end for key, end in ends.items() if end // 60 == hour}
        start, end = (min(own.values()) - minutes) * 60, max(own.values()) * 60
        for (cluster, node, _), tracks in measurement_store.tracks((name for _, name in own), start, end).items():
            for track in tracks if (cluster, node) in own else ():
                by_device.setdefault(track.device, []).append(track)
    devices = []
    for device, tracks in sorted(by_device.items(), key=lambda item: item[0].order):
        grid = Grid(ends[device[:2]] - minutes, minutes, minutes)
        for track in tracks:
            grid.add(track)
        means = grid.values()[:, 0]
        if means[timeline.Channel.SEEN]:
            use, memory = _known(means[timeline.Channel.UTILIZATION]), _known(means[timeline.Channel.MEMORY])
            latest = max(tracks, key=_seen_until)
            devices.append(live.DeviceNow(device, sorted(latest.job_ids, key=int), use, memory))
    return devices


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _seen_until(track: timeline.Track) -> int:
    """In minutes since the epoch."""
    return track.first_minute + len(np.trim_zeros(track.values[timeline.Channel.SEEN], "b"))


def in_scope(column: str) -> dict[str, str]:
    return {} if settings.LIVE_FILTER.cluster is None else {column: settings.LIVE_FILTER.cluster}


def cached(name: str, compute: Callable[[], T]) -> T:
    """Shared by all workers and callers, so either hide names afterwards or say in `name` who may see them."""
    scope = (name, settings.PROMETHEUS_URL, settings.LIVE_FILTER, settings.HISTORY_ENABLED, settings.SECRET_KEY)
    key = hashlib.sha256(repr(scope).encode()).hexdigest()
    value: T | None = cache.get(key)
    if value is None:
        began, value = time.monotonic(), compute()
        cache.set(key, value, max(CACHED_FOR - (time.monotonic() - began), 1))
    return value
