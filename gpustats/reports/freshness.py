"""How far the figures reach, and why they are behind. It reads what the tasks have stored, and asks no server."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from django.conf import settings
from django.db.models import Max

from gpustats.ledger import lock
from gpustats.ledger.ingest import fetch, progress, slurm
from gpustats.ledger.models import Node, Task
from gpustats.reports import missing_labels, tiers

LATE_SECONDS = 300  # past the time when a task was due; enough for a cron job that captures every five minutes
SCHEDULER_FIX = "Keep gpustats serve or gpustats worker running."


class Cause(NamedTuple):
    """One reason why figures are behind."""

    summary: str  # for everyone, so it holds no address and none of an error's words
    figures: str  # those that it holds up
    until: float | None  # how far they reach; None if that is unknown, or there are none
    detail: str  # for admins


@dataclass(frozen=True)
class Freshness:
    gpus_until: float | None = None
    slurm_until: float | None = None  # only looked up at a site with no GPU figures
    causes: list[Cause] = field(default_factory=list)


def read(*, has_live_values: bool = True) -> Freshness:
    """Returns the state of the figures. A caller that has just asked Prometheus says whether it gave anything."""
    if not settings.HISTORY_ENABLED:
        return Freshness(causes=[] if has_live_values else [_no_live_values(None)])

    tasks = {task.name: task for task in Task.objects.filter(name__in=["capture", slurm.TASK_NAME], runs__gt=0)}
    is_capturing = lock.state().cursor is not None
    read_until = progress.reach()
    gpus_until = min(read_until, time.time()) if read_until else None

    slurm_cause = None
    if settings.SLURM_SOURCE:
        slurm_cause = _slurm_cause(tasks.get(slurm.TASK_NAME), is_capturing)

    gpu_cause = None
    if settings.PROMETHEUS_URL:
        gpu_cause = _capture_cause(tasks.get("capture"), gpus_until, is_capturing)
        if not gpu_cause and is_capturing and gpus_until:
            knows_jobs = bool(settings.SLURM_SOURCE) and not slurm_cause
            gpu_cause = _samples_cause(gpus_until, knows_jobs)
        if not gpu_cause and not has_live_values:
            gpu_cause = _no_live_values(gpus_until)

    causes = [cause for cause in (gpu_cause, slurm_cause) if cause]
    slurm_until = None if gpus_until else _slurm_until()
    return Freshness(gpus_until, slurm_until, causes)


def _gpu_cause(summary: str, until: float | None, detail: str) -> Cause:
    return Cause(summary, "Stored GPU figures", until, detail)


def _no_live_values(until: float | None) -> Cause:
    return _gpu_cause("Prometheus gave no current values.", until, "Check that it and the exporters run.")


def _capture_cause(task: Task | None, until: float | None, is_capturing: bool) -> Cause | None:
    if task and task.error:
        # Only an error's words are stored. Each of Prometheus's names the server or its setting.
        is_prometheus = "prometheus" in task.error.lower()
        summary = "Prometheus cannot be read." if is_prometheus else "Capture is failing."
        return _gpu_cause(summary, until, task.error)
    if until is None:
        return _gpu_cause("Nothing has been captured yet.", None, "The first capture takes a minute.")
    # A site that only backfills has no capture to be late.
    if not is_capturing or not _is_late(until + fetch.LAG):
        return None
    if task and not _is_late(task.succeeded_at):
        return _gpu_cause("Capture is catching up.", until, "")
    return _gpu_cause("Capture has stopped.", until, SCHEDULER_FIX)


def _samples_cause(until: float, knows_jobs: bool) -> Cause | None:
    """Returns what is wrong with the newest samples, when capture itself is up to date."""
    last_sample = Node.objects.aggregate(last=Max("last_seen"))["last"]
    if last_sample is None or last_sample < until - missing_labels.UNSEEN_SECONDS:
        detail = "Check the exporters and the label filter."
        return _gpu_cause("Prometheus has no new GPU samples.", last_sample, detail)

    labels = tiers.cached(f"labels:{until}:{knows_jobs}", lambda: missing_labels.check(until, knows_jobs))
    if labels.are_missing:
        summary = "Job labels are missing, so most jobs are not being measured."
        detail = "Check the hooks on the compute nodes."
        if labels.last_seen is None:
            return _gpu_cause(summary, until, detail)
        return Cause(summary, "Those jobs' figures", labels.last_seen, detail)
    return None


def _slurm_cause(task: Task | None, is_capturing: bool) -> Cause | None:
    if task is None:
        if not is_capturing:
            return None  # a first run, or a site that only backfills
        summary, detail = "Slurm has not been read yet.", SCHEDULER_FIX
    elif task.error:
        summary, detail = "Slurm cannot be read.", task.error
    elif _is_late(task.succeeded_at):
        summary, detail = "Slurm is no longer being read.", SCHEDULER_FIX
    else:
        return None
    return Cause(summary, "Jobs' owners, states and allocations", _slurm_until(), detail)


def _slurm_until() -> int | None:
    # Cached, as every run is read at a site that has no cursor. The cache takes None for a miss.
    return tiers.cached("slurm-until", lambda: slurm.read_until() or 0) or None


def _is_late(last_done: float | None) -> bool:
    return time.time() - (last_done or 0) > settings.CAPTURE_INTERVAL + LATE_SECONDS
