"""What the policy would have done over stored data. It writes and sends nothing."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gpustats.config.idle_policy import Policy
from gpustats.ledger import bulk, lock
from gpustats.ledger.health import harms
from gpustats.ledger.ingest.fetch import LAG
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from gpustats.policy import decision, evidence
from gpustats.policy.decision import Evidence, Progress, Step
from gpustats.policy.minutes import Minute
from jobs.models import Run


@dataclass(frozen=True)
class Event:
    time: float
    run: Run
    step: Step
    reason: str = ""
    freed_seconds: float = 0  # of GPUs, within the range
    worked_later: bool = False


@dataclass
class Rehearsal:
    events: list[Event] = field(default_factory=list)
    spared: Counter[str] = field(default_factory=Counter)  # runs that looked idle for long enough, by reason


def rehearse(start: float, end: float, policy: Policy) -> Rehearsal:
    rehearsal = Rehearsal()
    timelines = evidence.Timelines(policy)
    end = min(end, lock.state().horizon + LAG)
    look_back_seconds = LAG + policy.after_seconds + 60  # what the decision reads before any moment
    summaries = evidence.summaries(start - look_back_seconds, end)
    for run in _runs(summaries):
        summary = summaries[run.id]
        if not summary.could_be_idle(run, policy):
            continue
        since = max(start, run.start or 0)
        until = min(end, run.end or run.seen_at)
        seen = timelines.of_run(run, summary.places, since - look_back_seconds, until)
        why_spared = decision.why_spared(run, policy)
        if not why_spared and harms.is_run_hurt(run):
            why_spared = "a sick GPU hurt it"
        events = [] if why_spared else list(_replay(run, seen, since, policy))
        rehearsal.events += events
        if not events and (doubt := _doubt(seen, policy)):
            rehearsal.spared[why_spared or doubt] += 1
    rehearsal.events.sort(key=lambda event: (event.time, event.run.id))
    return rehearsal


def _runs(run_ids: Iterable[int]) -> Iterator[Run]:
    for batch in bulk.batches(run_ids):
        yield from Run.objects.filter(id__in=batch, start__isnull=False)


def _replay(run: Run, seen: Evidence, start: float, policy: Policy) -> Iterator[Event]:
    """Yields the steps, minute by minute, with samples as far behind as capture stays, and every warning delivered."""
    progress = None
    for now in range(math.ceil(start / 60) * 60, int(seen.until), 60):
        then = replace(seen, until=now - LAG, confirmed_at=now)
        step, reason = decision.decide(then, progress, now, policy)
        if step == Step.CANCEL:
            yield _cancellation(run, seen, now)
            return
        if step not in (Step.WAIT, Step.NOTHING):
            yield Event(now, run, step, reason)
        if step == Step.RESET:
            progress = None
        elif step in (Step.FIRST, Step.SECOND):
            earlier = progress.deadlines if progress else ()
            progress = Progress(then.until, policy.cancels, (*earlier, decision.deadline(now, policy)))
        elif progress:
            progress = replace(progress, clear_until=then.until)


def _cancellation(run: Run, seen: Evidence, now: float) -> Event:
    cards = sum(grant.cards or 0 for grant in to_slurm_run(run).grants)
    later = seen.between(now, seen.until - 120)  # the last minute may be the next job's
    worked_later = Minute.BUSY in later or Minute.POWERED in later
    return Event(now, run, Step.CANCEL, freed_seconds=cards * (seen.until - now), worked_later=worked_later)


def _doubt(seen: Evidence, policy: Policy) -> str:
    """Returns what held the policy back in the longest stretch without utilization, if that was long enough."""
    quiet_stretches = seen.between(seen.start, seen.until).split(Minute.BUSY)
    longest = max(quiet_stretches, key=len)
    if len(longest) * 60 < policy.after_seconds + LAG + 120:
        return ""
    doubtful = longest.replace(Minute.IDLE, "") or Minute.UNMEASURED
    return decision.REASONS[statistics.mode(doubtful)]
