"""Why a job waits, what to do about it, and when Slurm expects it to start."""

from typing import TypedDict

from gpustats.accounting.matching import EPILOG_GRACE_SECONDS
from gpustats.ledger import bulk, lock
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.reports import reasons
from jobs import details
from jobs.models import Run
from jobs.record import WAITING


class Waiting(TypedDict):
    reason: str  # Slurm's code, or ""
    title: str
    message: str
    advice: str
    note: str  # Slurm's own remark, such as the nodes that are down
    expectedStart: str | None


def why_waiting(jobs: list[Job]) -> dict[int, Waiting]:
    """Returns the answer for each of the jobs that waits now, by our id."""
    job_by_run = {job.last_run_id: job for job in jobs if job.state in WAITING and job.last_run_id}
    answers = {}
    for run_ids in bulk.batches(job_by_run):
        for run in Run.objects.filter(id__in=run_ids, start=None, end=None):
            job = job_by_run[run.id]
            has_run_since = (job.last_seen or 0) > run.seen_at + EPILOG_GRACE_SECONDS
            if not has_run_since:
                answers[job.id] = _waiting(run)
    return answers


def still_reported_since() -> int:
    """Returns the start of a range that has the jobs which wait now. One that Slurm stops reporting stays PENDING."""
    return int(max(lock.state().horizon - QUIET_SECONDS, 0))


def code_of(reason: str) -> str:
    """Returns a stored reason as callers get it."""
    return "" if reason == details.NO_REASON else reason


def _waiting(run: Run) -> Waiting:
    code = code_of(run.reason)
    explanation = reasons.explain(code)
    # Slurm's commands take an array's own id for all its tasks.
    slurm_id = run.job_id if "[" in run.display_id else run.display_id
    return {
        "reason": code,
        "title": explanation.title,
        "message": explanation.message,
        "advice": explanation.advice.replace("{job}", slurm_id),
        "note": run.reason_note,
        "expectedStart": times.iso(run.expected_start),
    }
