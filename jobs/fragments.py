"""Records that show only part of a run: what `sacct --truncate` gives, and steps that look like jobs."""

from jobs import runaways
from jobs.record import LOST, Record

# Slurm moves a start to when the nodes have booted, which takes less than this.
MAX_BOOT_SECONDS = 3600
# A step can be recorded as ending just after its job.
STEP_OVERHANG_SECONDS = 60


def lies_within(inner: Record, outer: Record) -> bool:
    """Whether `inner` has no submit time of its own, like a step, and takes up only time that `outer` covers."""
    if inner.start is None or outer.start is None or inner.submit != inner.start:
        return False
    if inner.end is None and outer.end is None:
        return outer.start <= inner.start <= outer.seen_at
    if inner.end is None:
        return outer.start <= inner.start < outer.seen_at and outer.state != LOST
    return outer.start <= inner.start < outer.seen_at and inner.end <= outer.seen_at + STEP_OVERHANG_SECONDS


def is_inner_part(inner: Record, outer: Record) -> bool:
    """Whether `inner` begins after `outer` and adds no time to it. One job cannot run twice at once."""
    return inner.submit != outer.submit and inner.start != outer.start and lies_within(inner, outer)


def are_truncated(first: Record, second: Record) -> bool:
    """Whether two records with one submit time start apart because --truncate cut one at the edge of its range."""
    if first.submit != second.submit or not first.start or not second.start or first.start == second.start:
        return False
    earlier, later = (first, second) if first.start < second.start else (second, first)
    gap = abs(first.start - second.start)
    if "start" in earlier.guessed_times and gap <= MAX_BOOT_SECONDS:
        return False
    if gap >= MAX_BOOT_SECONDS or earlier.seen_at == later.start:
        return True
    return earlier.end is not None and earlier.state != LOST and earlier.is_accounted and later.is_accounted


def extend(merged: Record, earlier: Record, later: Record) -> None:
    """Makes `merged` cover both truncated records. The run also went on in any time between them."""
    assert later.start is not None
    merged.start = earlier.start
    if earlier.seen_at <= later.start:
        merged.suspended_seconds = earlier.suspended_seconds + later.suspended_seconds
    else:
        merged.suspended_seconds = max(earlier.suspended_seconds, later.suspended_seconds)
    if earlier.is_runaway or later.is_runaway:
        runaways.mark(merged)
