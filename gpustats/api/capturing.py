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

EVERY = 60
BUDGET = 20  # after a long outage, later calls go on where this one stops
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


def reply(dry_run: bool = False, cluster: str | None = None) -> Reply:
    if dry_run:
        _limit_dry_runs()
        found = [(job, is_new) for job, is_new in capture.rehearse() if cluster in (None, job.cluster)]
        new = sum(is_new for _, is_new in found)
        debug: Debug = {"jobs": [_debug_job(job, is_new) for job, is_new in found]}
        return {**_summary(capture.Outcome(new, len(found) - new, 0)), "dryRun": True, "debug": debug}
    if wait := task_status.claim("capture by POST", EVERY):
        raise _too_soon("A capture was asked for less than a minute ago", wait)
    try:
        done = capture.capture(BUDGET)
    except Exception:
        task_status.release("capture by POST")
        raise
    # A site that captures from cron may run no scheduler.
    threading.Thread(target=_upkeep, daemon=True).start()
    return _summary(done)


def _upkeep() -> None:
    schedule.run(schedule.UPKEEP)
    connection.close()


def _limit_dry_runs() -> None:
    minute, second = divmod(time.time(), 60)
    if not any(cache.add(f"dry-run:{minute}:{turn}", True, 60) for turn in range(DRY_RUNS_A_MINUTE)):
        raise _too_soon(f"There have been {DRY_RUNS_A_MINUTE} dry runs this minute", 60 - second)


def _too_soon(cause: str, wait: float) -> Problem:
    seconds = math.ceil(wait)
    message = f"{cause}; try again in {seconds} s."
    return Problem(429, message, {"Retry-After": str(seconds)}, rateLimited=True, nextCaptureIn=seconds)


def _summary(done: capture.Outcome) -> Reply:
    return {
        "status": 200,
        "message": "GPU metrics capture complete",
        "captured": done.captured,
        "updated": done.updated,
        "markedComplete": done.marked_complete,
        "selector": ", ".join(filter(None, ['hpc_job!="0", hpc_job!=""', settings.CAPTURE_FILTER.text])),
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
