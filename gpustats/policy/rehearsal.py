"""What the policy would have done over stored data. It writes and sends nothing."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpustats.config.idle_policy import Policy
from gpustats.ledger import bulk, lock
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
    found, timelines = Rehearsal(), evidence.Timelines(policy)
    end = min(end, lock.state().horizon + LAG)
    summaries = evidence.summaries(start - LAG - policy.after_seconds - 60, end)
    for batch in bulk.batches(summaries):
        for run in Run.objects.filter(id__in=batch, start__isnull=False):
            if not summaries[run.id].could_be_idle(run, policy):
                continue
            begin, until = max(start, run.start or 0), min(end, run.end or run.seen_at)
            seen = timelines.of_run(run, summaries[run.id].places, begin - LAG - policy.after_seconds - 60, until)
            reason = decision.why_spared(run, policy)
            events = [] if reason else list(_replay(run, seen, begin, policy))
            found.events += events
            if not events and (doubt := _doubt(seen, policy)):
                found.spared[reason or doubt] += 1
    found.events.sort(key=lambda event: (event.time, event.run.id))
    return found


def _replay(run: Run, seen: Evidence, start: float, policy: Policy) -> Iterator[Event]:
    """Minute by minute, with samples as far behind as capture stays, and every warning delivered."""
    progress = None
    for now in range(math.ceil(start / 60) * 60, int(seen.until), 60):
        then = replace(seen, until=now - LAG, confirmed_at=now)
        step, reason = decision.decide(then, progress, now, policy)
        if step == Step.CANCEL:
            cards = sum(grant.cards or 0 for grant in to_slurm_run(run).grants)
            later = seen.between(now, seen.until - 120)  # the last minute may be the next job's
            worked = Minute.BUSY in later or Minute.POWERED in later
            yield Event(now, run, step, freed_seconds=cards * (seen.until - now), worked_later=worked)
            return
        if step not in (Step.WAIT, Step.NOTHING):
            yield Event(now, run, step, reason)
        if step == Step.RESET:
            progress = None
        elif step in (Step.FIRST, Step.SECOND):
            deadlines = (*(progress.deadlines if progress else ()), decision.deadline(now, policy))
            progress = Progress(then.until, policy.cancels, deadlines)
        elif progress:
            progress = replace(progress, clear_until=then.until)


def _doubt(seen: Evidence, policy: Policy) -> str:
    """What held the policy back in the longest stretch without utilization, if that was long enough."""
    quiet = max(seen.between(seen.start, seen.until).split(Minute.BUSY), key=len)
    if len(quiet) * 60 < policy.after_seconds + LAG + 120:
        return ""
    commonest = Counter(quiet.replace(Minute.IDLE, "") or Minute.UNMEASURED).most_common(1)[0][0]
    return decision.REASONS[commonest]
