"""Recognises a run whose times were read in two ways: in another zone, without seconds, or as clocks went back."""

from jobs.record import Record, Stage

MAX_ZONE_SHIFT_SECONDS = 26 * 3600  # between any two time zones
ZONE_STEP_SECONDS = 15 * 60  # every zone's offset is a multiple of this
CLOCK_CHANGES_SECONDS = (1800, 3600)


def is_retimed(old: Record, new: Record) -> bool:
    """Whether the two differ by a time zone that was wrongly assumed, or by seconds that a spreadsheet dropped."""
    shift = new.submit - old.submit
    if old.utc_offset is not None and new.utc_offset is not None and shift == old.utc_offset - new.utc_offset:
        return True
    if _is_repeated_hour(old, new) or _is_repeated_hour(new, old):
        return True
    if old.utc_offset is None and new.utc_offset is None:
        return False  # neither came in local time
    if not old.start or not new.start:
        return False

    is_same_minute = old.submit // 60 == new.submit // 60 and old.start // 60 == new.start // 60
    if is_same_minute and (_lacks_seconds(old) or _lacks_seconds(new)):
        return _lacks_seconds(old) != _lacks_seconds(new)
    if old.utc_offset is not None and new.utc_offset is not None:
        return False

    # Only one came in local time, and its true zone may be any.
    if shift % ZONE_STEP_SECONDS or abs(shift) > MAX_ZONE_SHIFT_SECONDS:
        return False
    if new.start - old.start != shift or "REQUEUED" in (old.state, new.state):
        return False
    if old.stage != Stage.OVER or new.stage != Stage.OVER:
        return True
    return old.state == new.state and new.seen_at - old.seen_at == shift


def exactness(run: Record) -> int:
    """Ranks a record's times: those with no assumed zone, then local times, then local times without seconds."""
    if run.utc_offset is None:
        return 2
    return 0 if _lacks_seconds(run) else 1


def is_better_timed(run: Record, other: Record) -> bool:
    """Whether `run` settles a time that `other` had to guess, and is otherwise as recent."""
    if len(run.guessed_times) >= len(other.guessed_times):
        return False
    are_both_local = run.utc_offset is not None and other.utc_offset is not None
    if are_both_local and run.submit != other.submit and not _is_repeated_hour(other, run):
        return False  # it was read in another zone
    return run.seen_at >= other.seen_at


def _is_repeated_hour(early: Record, late: Record) -> bool:
    """Whether `early` is `late` with its submit time taken for the first of the two hours when clocks go back."""
    shift = late.submit - early.submit
    if shift not in CLOCK_CHANGES_SECONDS or early.utc_offset is None:
        return False
    if "submit" in early.guessed_times:
        return not early.start or not late.start or late.start - early.start in (0, shift)
    # Runs that 0.1.0 stored do not say what was guessed, but no two runs of a job end at once.
    return early.end is not None and early.end == late.end and late.start != late.end


def _lacks_seconds(run: Record) -> bool:
    """Whether the run came in local times that are all whole minutes."""
    if run.utc_offset is None:
        return False
    return all(moment % 60 == 0 for moment in (run.submit, run.start, run.end) if moment)
