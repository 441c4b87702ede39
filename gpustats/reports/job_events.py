"""A job's state timeline: what happened to its runs in Slurm, in order."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from gpustats.lib import times
from gpustats.reports import reasons
from gpustats.reports.waiting import code_of
from jobs.models import Run, Suspension, Wait
from jobs.record import LOST


class JobEvent(TypedDict):
    time: str | None
    kind: str  # submitted, eligible, held, waiting, started, suspended, resumed, requeued or ended
    reason: str  # Slurm's code, for held and waiting
    message: str


class _Event(NamedTuple):
    time: int
    kind: str
    message: str = ""
    reason: str = ""


def events(runs: list[Run]) -> list[JobEvent]:
    """Returns the events of some runs of one job, which come oldest first."""
    waits_by_run: dict[int, list[Wait]] = defaultdict(list)
    for wait in Wait.objects.filter(run__in=runs).order_by("id"):
        waits_by_run[wait.run_id].append(wait)
    switches_by_run: dict[int, list[_Event]] = defaultdict(list)
    for switch in Suspension.objects.filter(run__in=runs).order_by("id"):
        switches_by_run[switch.run_id].append(_Event(switch.time, "resumed" if switch.is_resumed else "suspended"))

    in_order = []
    for previous, run in zip([None, *runs], runs, strict=False):
        waits = [_of_wait(wait, run) for wait in waits_by_run[run.id]]
        of_run = [*_entering(run, previous), *waits, *_starting(run), *switches_by_run[run.id], *_ending(run)]
        in_order += sorted(of_run, key=lambda event: event.time)
    return [
        {"time": times.iso(event.time), "kind": event.kind, "reason": event.reason, "message": event.message}
        for event in in_order
    ]


def _of_wait(wait: Wait, run: Run) -> _Event:
    code = code_of(wait.reason)
    kind = "held" if code in reasons.HELD_CODES else "waiting"
    # It was seen by our clock, which may be ahead of Slurm's.
    time = min(wait.first_seen, run.start or run.end or wait.first_seen)
    return _Event(time, kind, reasons.explain(code).title, code)


def _entering(run: Run, previous: Run | None) -> Iterator[_Event]:
    if previous and previous.state == "RESIZING":
        return  # it went on without waiting
    if previous is None and not run.lacks_submit:
        yield _Event(run.submit, "submitted")
    elif previous and previous.state != "REQUEUED":  # else that run's end says so
        yield _Event(run.submit, "requeued")
    if run.eligible and run.eligible <= (run.start or run.seen_at):
        eligible = run.eligible if run.lacks_submit else max(run.eligible, run.submit)
        yield _Event(eligible, "eligible", "Free to start as soon as there is room")


def _starting(run: Run) -> Iterator[_Event]:
    if run.start:
        yield _Event(run.start, "started", f"On {run.nodes}" if run.nodes else "")


def _ending(run: Run) -> Iterator[_Event]:
    if run.end is None:
        return
    if run.state == "REQUEUED":
        yield _Event(run.end, "requeued")
    elif run.state == LOST:
        yield _Event(run.end, "ended", "Slurm's last word of it")
    else:
        yield _Event(run.end, "ended", run.state.replace("_", " ").capitalize())
