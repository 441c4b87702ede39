"""Runaway jobs: accounting missed their end, and so shows them running for ever."""

from gpustats.lib.times import DAY
from jobs.record import LOST, Record

HOUR = 3600
# OverTimeLimit and a slow kill let a real job pass its limit by a little.
MIN_OVERRUN_SECONDS = HOUR
OVERRUN_FRACTION = 0.25
# For runs whose time limit is not known.
MAX_UNFINISHED_SECONDS = 30 * DAY
MAX_FINISHED_SECONDS = 365 * DAY


def mark(record: Record) -> None:
    """Marks a run that lasts far too long. If it has a time limit and Slurm gives no end, it ends at that limit.

    The controller's word is never doubted, since it knows what really runs.
    """
    if record.start is None or not record.is_accounted or record.state == "SUSPENDED":
        return
    if record.seen_at - record.start - record.suspended_seconds <= _longest_believable(record):
        return
    record.is_runaway = True
    if record.time_limit and (record.end is None or record.state == LOST):
        record.state = LOST
        record.end = record.seen_at = record.start + record.suspended_seconds + record.time_limit


def is_capped(record: Record) -> bool:
    """Whether `mark` ended the run at its time limit."""
    return record.is_runaway and record.state == LOST and record.time_limit is not None


def explain(record: Record) -> str:
    """Returns what was wrong with a marked run, and what it is billed for."""
    job = f"Job {record.display_id}"
    hours = (record.seen_at - (record.start or 0) - record.suspended_seconds) / HOUR
    if is_capped(record):
        return f"{job} is shown running far past its time limit, so it is billed for that limit of {hours:.1f} h."
    if record.time_limit:
        limit_hours = record.time_limit / HOUR
        return f"{job} ran for {hours:.1f} h under a time limit of {limit_hours:.1f} h, and is billed in full."
    return f"{job} has run for {hours / 24:.0f} days with no known time limit, and is billed in full."


def _longest_believable(record: Record) -> float:
    if record.time_limit:
        return record.time_limit + max(record.time_limit * OVERRUN_FRACTION, MIN_OVERRUN_SECONDS)
    return MAX_UNFINISHED_SECONDS if record.end is None else MAX_FINISHED_SECONDS
