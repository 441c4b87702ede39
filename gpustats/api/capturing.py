"""POST /api/gpu"""

import math
import threading
import time
from typing import NotRequired, TypedDict

from django.conf import settings
from django.core.cache import cache
from django.db import connection

from gpustats.accounting import figures
from gpustats.config.environment import boolean
from gpustats.ledger import task_status
from gpustats.ledger.ingest import capture
from gpustats.ledger.models import Job
from gpustats.reports import params
from gpustats.reports.errors import Problem
from gpustats.scheduling import schedule

TASK_NAME = "capture by POST"
MIN_INTERVAL_SECONDS = 60
TIME_BUDGET_SECONDS = 20  # after a long outage, later calls go on where this one stops
DRY_RUNS_A_MINUTE = 20


class CaptureParams(params.ClusterParams):
    dry_run = params.Text("true to store nothing, and list the jobs found", boolean)


class DebugJob(TypedDict):
    jobId: str
    cluster: str
    action: str
    avgUtilization: float
    maxUtilization: float
    minUtilization: float
    avgMemoryPct: float
    maxMemoryPct: float
    gpuCount: int
    hostnames: list[str]


class Debug(TypedDict):
    jobs: list[DebugJob]


class Reply(TypedDict):
    status: int
    message: str
    captured: int
    updated: int
    markedComplete: int
    selector: str
    selectorSource: str
    dryRun: NotRequired[bool]
    debug: NotRequired[Debug]


def capture_now() -> Reply:
    """Captures, unless that was asked for less than a minute ago, and then starts the upkeep."""
    if wait_seconds := task_status.claim(TASK_NAME, MIN_INTERVAL_SECONDS):
        raise _too_soon("A capture was asked for less than a minute ago", wait_seconds)
    try:
        outcome = capture.capture(TIME_BUDGET_SECONDS)
    except Exception:
        task_status.release(TASK_NAME)
        raise
    # A site that captures from cron may run no scheduler.
    threading.Thread(target=_upkeep, daemon=True).start()
    return _summary(outcome)


def dry_run(cluster: str | None) -> Reply:
    """Lists the jobs that a capture would store, and stores nothing."""
    _limit_dry_runs()
    jobs = [_debug_job(job, is_new) for job, is_new in capture.rehearse() if cluster in (None, job.cluster)]
    inserted = sum(job["action"] == "insert" for job in jobs)
    outcome = capture.Outcome(captured=inserted, updated=len(jobs) - inserted, marked_complete=0)
    return {**_summary(outcome), "dryRun": True, "debug": {"jobs": jobs}}


def _upkeep() -> None:
    schedule.run(schedule.UPKEEP)
    connection.close()


def _limit_dry_runs() -> None:
    minute, second = divmod(time.time(), 60)
    for turn in range(DRY_RUNS_A_MINUTE):
        if cache.add(f"dry-run:{minute}:{turn}", True, 60):
            return
    raise _too_soon(f"There have been {DRY_RUNS_A_MINUTE} dry runs this minute", 60 - second)


def _too_soon(cause: str, wait_seconds: float) -> Problem:
    seconds = math.ceil(wait_seconds)
    message = f"{cause}; try again in {seconds} s."
    return Problem(429, message, {"Retry-After": str(seconds)}, rateLimited=True, nextCaptureIn=seconds)


def _summary(outcome: capture.Outcome) -> Reply:
    selector = 'hpc_job!="0", hpc_job!=""'
    if settings.CAPTURE_FILTER.text:
        selector += f", {settings.CAPTURE_FILTER.text}"
    return {
        "status": 200,
        "message": "GPU metrics capture complete",
        "captured": outcome.captured,
        "updated": outcome.updated,
        "markedComplete": outcome.marked_complete,
        "selector": selector,
        "selectorSource": settings.CAPTURE_FILTER_SOURCE,
    }


def _debug_job(job: Job, is_new: bool) -> DebugJob:
    totals = figures.totals(job)
    return {
        "jobId": job.raw_id,
        "cluster": job.cluster,
        "action": "insert" if is_new else "update",
        "avgUtilization": totals["avgUtilization"] or 0,
        "maxUtilization": totals["maxUtilization"] or 0,
        "minUtilization": totals["minUtilization"] or 0,
        "avgMemoryPct": totals["avgMemoryPct"] or 0,
        "maxMemoryPct": totals["maxMemoryPct"] or 0,
        "gpuCount": job.gpu_count,
        "hostnames": job.node_names,
    }
