"""Tells which records are of one run, and makes one of them."""

from dataclasses import replace

from jobs import fragments, gres, runaways, values
from jobs.record import ENDING, LOST, Record

DESCRIPTIONS = (
    "cluster", "name", "user", "account", "partition", "qos", "req_tres", "gres_detail", "cpus", "requested_memory",
    "time_limit",
)  # fmt: skip
OF_A_START = ("nodes", "alloc_tres", "exit_code", "suspended_seconds", "cpu_seconds", "peak_memory")
WIDEST_SHIFT = 26 * 3600  # between any two time zones
CLOCK_CHANGES_SECONDS = (1800, 3600)


def find(runs: list[Record], new: Record) -> int | None:
    """The position of the run that `new` describes, among those of its job id."""
    ranked = [(rank, run.cluster != new.cluster, at) for at, run in enumerate(runs) if (rank := _likeness(run, new))]
    return min(ranked)[2] if ranked else None


def _likeness(old: Record, new: Record) -> int:
    """1 is the surest, and 0 is another run."""
    if old.cluster == new.cluster and old.submit == new.submit:
        return 1
    if _differ(old.cluster, new.cluster) or _differ(old.user, new.user):
        return 0
    if old.submit == new.submit:
        return 2
    if old.start and old.start == new.start and old.start in (old.submit, new.submit) and not _is_requeue(old, new):
        return 3  # one of them came without a submit time
    if _is_shifted(old, new):
        return 4
    if fragments.is_inner_part(old, new) or fragments.is_inner_part(new, old):
        return 5
    # A job that waits is in the queue only once, whatever has become of its submit time.
    return 6 if _stage(min(old, new, key=lambda run: run.submit)) == 0 else 0


def _is_requeue(one: Record, other: Record) -> bool:
    earlier, later = sorted((one, other), key=lambda run: run.submit)
    return earlier.end is not None and earlier.end <= later.submit and earlier.end != later.end


def _differ(one: str, other: str) -> bool:
    return bool(one and other and one.lower() != other.lower())


def _is_shifted(old: Record, new: Record) -> bool:
    """Whether the two differ by a time zone that was wrongly assumed, or by seconds that a spreadsheet dropped."""
    shift = new.submit - old.submit
    if old.utc_offset is not None and new.utc_offset is not None and shift == old.utc_offset - new.utc_offset:
        return True
    if _is_repeated_hour(old, new) or _is_repeated_hour(new, old):
        return True
    if (old.utc_offset is None and new.utc_offset is None) or not old.start or not new.start:
        return False
    same_minutes = old.submit // 60 == new.submit // 60 and old.start // 60 == new.start // 60
    if same_minutes and (_lacks_seconds(old) or _lacks_seconds(new)):
        return _lacks_seconds(old) != _lacks_seconds(new)
    if old.utc_offset is not None and new.utc_offset is not None:
        return False
    if (
        shift % 900
        or abs(shift) > WIDEST_SHIFT
        or new.start - old.start != shift
        or "REQUEUED" in (old.state, new.state)
    ):
        return False
    return _stage(old) < 3 or _stage(new) < 3 or (old.state == new.state and new.seen_at - old.seen_at == shift)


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
    return run.utc_offset is not None and not any((moment or 0) % 60 for moment in (run.submit, run.start, run.end))


def _stage(run: Record) -> int:
    """Waiting, running, ending or over."""
    if run.end is None or run.state == LOST:
        return int(run.start is not None)
    return 2 if run.state in ENDING else 3


def merge(old: Record, new: Record) -> Record:
    """The later word wins, and the other fills in what it lacks."""
    is_retimed = old.submit != new.submit and _is_shifted(old, new)
    if not is_retimed and fragments.is_inner_part(new, old):
        return old
    if not is_retimed and fragments.is_inner_part(old, new):
        return replace(new, cluster=new.cluster or old.cluster)

    is_truncated = fragments.are_truncated(old, new)
    earlier, later = sorted((old, new), key=lambda run: run.start or 0)
    if is_truncated and earlier.seen_at <= (later.start or 0):
        winner, other = later, earlier
    else:
        winner, other = (new, old) if _outranks(new, old, is_retimed) else (old, new)
    merged = replace(winner)
    for name in DESCRIPTIONS + (OF_A_START if winner.start else ()):
        if not getattr(merged, name):
            setattr(merged, name, getattr(other, name))
    if is_retimed:
        merged.suspended_seconds = winner.suspended_seconds
    elif is_truncated:
        fragments.extend(merged, earlier, later)
    elif other.start == winner.start:
        merged.submit = min(winner.submit, other.submit) if winner.start else winner.submit
        merged.is_runaway |= other.is_runaway and other.end == winner.end
        merged.cpu_seconds = max(winner.cpu_seconds or 0, other.cpu_seconds or 0) or None
        merged.peak_memory = max(winner.peak_memory or 0, other.peak_memory or 0) or None
    if merged.end is None:
        merged.exit_code = ""
    elif not merged.state and _stage(other) == 3:
        merged.state = other.state
    if merged.display_id == merged.job_id and "[" not in other.display_id:
        merged.display_id = other.display_id
    if old.submit == new.submit and None in (old.utc_offset, new.utc_offset):
        merged.utc_offset = None
    merged.alloc_tres = _fuller(merged.alloc_tres, other.alloc_tres if winner.start else "", old.alloc_tres)
    merged.req_tres = _fuller(merged.req_tres, other.req_tres, old.req_tres)
    return merged


def _outranks(new: Record, old: Record, is_retimed: bool) -> bool:
    if _stage(new) != _stage(old):
        return _stage(new) > _stage(old)
    if runaways.is_capped(new) != runaways.is_capped(old):
        return _cap_holds(new, old) if runaways.is_capped(new) else not _cap_holds(old, new)
    if _is_better_timed(new, old) or _is_better_timed(old, new):
        return _is_better_timed(new, old)
    if is_retimed:
        return (new.utc_offset is None, not _lacks_seconds(new)) >= (old.utc_offset is None, not _lacks_seconds(old))
    if old.state == LOST:
        return new.seen_at > old.seen_at
    if _stage(new) == 3:
        return (new.is_accounted, bool(new.start), new.seen_at) >= (old.is_accounted, bool(old.start), old.seen_at)
    return (new.seen_at, new.is_accounted) >= (old.seen_at, old.is_accounted)


def _cap_holds(capped: Record, other: Record) -> bool:
    """Whether a runaway's end at its time limit stands against another unfinished record of the run."""
    if other.seen_at <= capped.seen_at:
        return other.state != LOST  # a run that Slurm lost earlier is billed no further
    was_extended = (other.time_limit or 0) > (capped.time_limit or 0)
    return other.is_accounted and not was_extended


def _is_better_timed(run: Record, other: Record) -> bool:
    """Whether `run` settles a time that `other` had to guess, and is otherwise as recent."""
    if len(run.guessed_times) >= len(other.guessed_times):
        return False
    is_another_zone = None not in (run.utc_offset, other.utc_offset) and not (
        run.submit == other.submit or _is_repeated_hour(other, run)
    )
    return not is_another_zone and run.seen_at >= other.seen_at


def _fuller(tres: str, other: str, stored: str) -> str:
    """Sources order and scale the same TRES differently, which is no change."""
    if tres != other and gres.gpus(other, "") and not gres.gpus(tres, ""):
        tres = other
    return stored if tres and values.tres(tres) == values.tres(stored) else tres


def tidy(runs: list[Record]) -> None:
    """What the runs of one job id say about each other."""
    for at, run in enumerate(runs):
        names = {one.cluster for one in runs if one.cluster and one.user == run.user}
        if not run.cluster and len(names) == 1 and not any(one.cluster and one.submit == run.submit for one in runs):
            run = runs[at] = replace(run, cluster=names.pop())
        if run.end is None and (
            later := [one.submit for one in runs if one.cluster == run.cluster and one.submit > run.submit]
        ):
            end = max(min(run.seen_at, *later), run.start or 0)
            runs[at] = replace(run, state=LOST, end=end, seen_at=max(end, run.seen_at))
    _empty_inner_parts(runs)


def _empty_inner_parts(runs: list[Record]) -> None:
    """Parts that were stored before their whole run came keep their rows, but no longer hold any time."""
    for at, run in enumerate(runs):
        if run.start is None or run.start != run.submit:
            continue
        if any(other.cluster == run.cluster and fragments.is_inner_part(run, other) for other in runs):
            runs[at] = replace(run, end=run.start, seen_at=run.start, suspended_seconds=0)
