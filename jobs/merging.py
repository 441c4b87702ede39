"""Tells which records are of one run, and makes one record of them."""

from dataclasses import replace
from enum import IntEnum, auto

from jobs import details, fragments, gres, retiming, runaways, values
from jobs.record import LOST, Record, Stage

# The fields that one record of a run can fill in for another: always, and only once the run has started.
DESCRIPTIVE_FIELDS = (
    "cluster", "name", "user", "account", "partition", "qos", "req_tres", "gres_detail", "cpus", "requested_memory",
    "time_limit",
)  # fmt: skip
STARTED_FIELDS = ("nodes", "alloc_tres", "exit_code", "suspended_seconds", "cpu_seconds", "peak_memory")


class Match(IntEnum):
    """Why two records of a raw id are taken for one run. The surest reason comes first."""

    SAME_CLUSTER_AND_SUBMIT = auto()
    SAME_SUBMIT = auto()
    SAME_START = auto()
    RETIMED = auto()
    INNER_PART = auto()
    STILL_WAITING = auto()


def find(runs: list[Record], new: Record) -> int | None:
    """Returns the position of the run that `new` describes, among the runs of its raw id."""
    ranks = {}
    for position, run in enumerate(runs):
        if match := _match(run, new):
            ranks[position] = (match, run.cluster != new.cluster)
    if not ranks:
        return None
    return min(ranks, key=ranks.__getitem__)


def _match(old: Record, new: Record) -> Match | None:
    """Returns why the two records are of one run, or None if they are not."""
    if old.cluster == new.cluster and old.submit == new.submit:
        return Match.SAME_CLUSTER_AND_SUBMIT
    if _names_differ(old.cluster, new.cluster) or _names_differ(old.user, new.user):
        return None
    if old.submit == new.submit:
        return Match.SAME_SUBMIT

    earlier, later = sorted((old, new), key=lambda run: run.submit)
    # A record that comes without a submit time gets its start for one.
    lacks_submit = old.start in (old.submit, new.submit)
    if old.start and old.start == new.start and lacks_submit and not _is_requeue(earlier, later):
        return Match.SAME_START
    if retiming.is_retimed(old, new):
        return Match.RETIMED
    if fragments.is_inner_part(old, new) or fragments.is_inner_part(new, old):
        return Match.INNER_PART
    # A job that waits is in the queue only once, whatever has become of its submit time.
    if earlier.stage == Stage.WAITING:
        return Match.STILL_WAITING
    return None


def _names_differ(name: str, other: str) -> bool:
    """Whether both names are known, and differ by more than case."""
    return bool(name and other and name.lower() != other.lower())


def _is_requeue(earlier: Record, later: Record) -> bool:
    return earlier.end is not None and earlier.end <= later.submit and earlier.end != later.end


def merge(old: Record, new: Record) -> Record:
    """Returns one record for two of the same run. The later word wins, and the other fills in what it lacks."""
    is_retimed = old.submit != new.submit and retiming.is_retimed(old, new)
    if not is_retimed and fragments.is_inner_part(new, old):
        return old
    if not is_retimed and fragments.is_inner_part(old, new):
        return replace(new, cluster=new.cluster or old.cluster)

    is_truncated = fragments.are_truncated(old, new)
    earlier, later = sorted((old, new), key=lambda run: run.start or 0)
    if is_truncated and earlier.seen_at <= (later.start or 0):
        winner, loser = later, earlier
    elif _outranks(new, old, is_retimed):
        winner, loser = new, old
    else:
        winner, loser = old, new

    merged = _filled_in(winner, loser)
    if is_retimed:
        merged.suspended_seconds = winner.suspended_seconds
    elif is_truncated:
        fragments.extend(merged, earlier, later)
    elif loser.start == winner.start:
        _combine_same_start(merged, winner, loser)

    if merged.end is None:
        merged.exit_code = ""
    elif not merged.state and loser.stage == Stage.OVER:
        merged.state = loser.state
    if merged.display_id == merged.job_id and "[" not in loser.display_id:
        merged.display_id = loser.display_id
    details.merge(merged, winner, loser, is_retimed)
    if old.submit == new.submit and None in (old.utc_offset, new.utc_offset):
        merged.utc_offset = None
    other_allocation = loser.alloc_tres if winner.start else ""
    merged.alloc_tres = _fuller_tres(merged.alloc_tres, other_allocation, stored=old.alloc_tres)
    merged.req_tres = _fuller_tres(merged.req_tres, loser.req_tres, stored=old.req_tres)
    return merged


def _filled_in(winner: Record, loser: Record) -> Record:
    """Returns a copy of `winner`, with what it lacks taken from `loser`."""
    merged = replace(winner)
    names = DESCRIPTIVE_FIELDS + STARTED_FIELDS if winner.start else DESCRIPTIVE_FIELDS
    for name in names:
        if not getattr(merged, name):
            setattr(merged, name, getattr(loser, name))
    return merged


def _combine_same_start(merged: Record, winner: Record, loser: Record) -> None:
    """Gives `merged` the first submit time and the highest use of two records that agree on the start."""
    if winner.start:
        merged.submit = min(winner.submit, loser.submit)
    if loser.is_runaway and loser.end == winner.end:
        merged.is_runaway = True
    merged.cpu_seconds = max(winner.cpu_seconds or 0, loser.cpu_seconds or 0) or None
    merged.peak_memory = max(winner.peak_memory or 0, loser.peak_memory or 0) or None


def _outranks(new: Record, old: Record, is_retimed: bool) -> bool:
    """Whether `new` is the later word on the run. The first rule that tells the two apart decides."""
    stage = new.stage
    if stage != old.stage:
        return stage > old.stage
    if runaways.is_capped(new) != runaways.is_capped(old):
        if runaways.is_capped(new):
            return _cap_holds(new, old)
        return not _cap_holds(old, new)
    if retiming.is_better_timed(new, old):
        return True
    if retiming.is_better_timed(old, new):
        return False
    if is_retimed:
        return retiming.exactness(new) >= retiming.exactness(old)
    if old.state == LOST:
        return new.seen_at > old.seen_at
    if stage == Stage.OVER:
        return (new.is_accounted, bool(new.start), new.seen_at) >= (old.is_accounted, bool(old.start), old.seen_at)
    return (new.seen_at, new.is_accounted) >= (old.seen_at, old.is_accounted)


def _cap_holds(capped: Record, other: Record) -> bool:
    """Whether a runaway's end at its time limit stands against another unfinished record of the run."""
    if other.seen_at <= capped.seen_at:
        return other.state != LOST  # a run that Slurm lost earlier is billed no further
    was_extended = (other.time_limit or 0) > (capped.time_limit or 0)
    return other.is_accounted and not was_extended


def _fuller_tres(tres: str, other: str, stored: str) -> str:
    """Returns `tres`, or `other` if only that names GPUs."""
    if tres != other and gres.gpus(other, "") and not gres.gpus(tres, ""):
        tres = other
    # Sources order and scale the same TRES differently, which is no change.
    if tres and values.tres(tres) == values.tres(stored):
        return stored
    return tres


def tidy(runs: list[Record]) -> None:
    """Corrects the runs of one raw id, in place, by what they say about each other."""
    for position in range(len(runs)):
        runs[position] = _with_cluster(runs[position], runs)
        runs[position] = _ended_by_later_run(runs[position], runs)
    for position in range(len(runs)):
        runs[position] = _emptied_if_inner_part(runs[position], runs)


def _with_cluster(run: Record, runs: list[Record]) -> Record:
    """Gives a run that names no cluster the only one that its user's other runs name."""
    if run.cluster:
        return run
    named_runs = [other for other in runs if other.cluster]
    clusters = {other.cluster for other in named_runs if other.user == run.user}
    would_collide = any(other.submit == run.submit for other in named_runs)
    if len(clusters) != 1 or would_collide:
        return run
    return replace(run, cluster=clusters.pop())


def _ended_by_later_run(run: Record, runs: list[Record]) -> Record:
    """Ends an unfinished run if its job was submitted again, as a job cannot run twice at once."""
    if run.end is not None:
        return run
    later_submits = [other.submit for other in runs if other.cluster == run.cluster and other.submit > run.submit]
    if not later_submits:
        return run
    end = min(run.seen_at, *later_submits)
    end = max(end, run.start or 0)
    return replace(run, state=LOST, end=end, seen_at=max(end, run.seen_at))


def _emptied_if_inner_part(run: Record, runs: list[Record]) -> Record:
    """Takes all time from a part that was stored before its whole run came. The part keeps its row."""
    if run.start is None or run.start != run.submit:
        return run
    if any(other.cluster == run.cluster and fragments.is_inner_part(run, other) for other in runs):
        return replace(run, end=run.start, seen_at=run.start, suspended_seconds=0)
    return run
