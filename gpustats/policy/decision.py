"""Pure: what is due for one run at one moment. The live policy and the rehearsal both ask here."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from gpustats.config.idle_policy import EXEMPT_BY, Policy
from gpustats.policy.minutes import Minute
from jobs import gres
from jobs.models import Run
from jobs.record import Record

STALE_AFTER_SECONDS = 300  # for samples, and for Slurm's word
LEAST_IDLE_SHARE = 0.9  # of the minutes that are judged; the rest may be unknown
LONGEST_GAP_MINUTES = 15
ACTIVE_MINUTES = Minute.BUSY + Minute.POWERED + Minute.SHARED
LONG_GAP = re.compile(rf"[^{Minute.IDLE}]{{{LONGEST_GAP_MINUTES}}}")
REASONS: dict[str, str] = {
    Minute.BUSY: "a GPU was busy",
    Minute.POWERED: "power says that a GPU was busy",
    Minute.SHARED: "a GPU is shared",
    Minute.UNMEASURED: "not all of its GPUs were measured",
    Minute.NO_POWER: "power is not measured",
    Minute.FROZEN: "the exporter looks frozen",
}


class Step(StrEnum):
    FIRST = "first-warning"
    SECOND = "second-warning"
    CANCEL = "cancel"
    RESET = "reset"
    WAIT = "wait"  # idle, with nothing due
    NOTHING = "nothing"


@dataclass(frozen=True)
class Evidence:
    """What is known of one run: a letter from `Minute` for each minute."""

    first_minute: int  # since the epoch
    letters: str  # the last may stand for part of a minute
    until: float  # how far samples have been read
    start: float  # the run's
    confirmed_at: float  # Slurm's last word that it runs

    def between(self, start: float, end: float) -> str:
        """Returns the letters of the minutes that a range touches."""
        first = max(int(start // 60) - self.first_minute, 0)
        stop = max(math.ceil(end / 60) - self.first_minute, 0)
        return self.letters[first:stop]


@dataclass(frozen=True)
class Progress:
    """How far a sequence of warnings has come."""

    clear_until: float  # it is known to have been idle up to here
    cancels: bool  # its warnings speak of cancellation
    deadlines: tuple[float, ...] = ()  # the time that each delivered warning gave


class Decision(NamedTuple):
    step: Step
    reason: str = ""


def decide(evidence: Evidence, progress: Progress | None, now: float, policy: Policy) -> Decision:
    if progress and (reason := _why_start_again(evidence, progress, policy)):
        return Decision(Step.RESET, reason)
    if now - evidence.until > STALE_AFTER_SECONDS or evidence.until > now:
        return Decision(Step.NOTHING, "the samples are stale")
    if now - evidence.confirmed_at > STALE_AFTER_SECONDS:
        return Decision(Step.NOTHING, "Slurm's word of it is stale")
    end = whole_minute(evidence.until)
    if reason := _why_not_idle(evidence, end - policy.after_seconds, end):
        return Decision(Step.NOTHING, reason)
    if not progress or not progress.deadlines:
        return Decision(Step.FIRST)
    # By the samples' clock, so that work which began just in time is seen.
    if end < progress.deadlines[-1]:
        return Decision(Step.WAIT)
    if len(progress.deadlines) == 1:
        return Decision(Step.SECOND)
    return Decision(Step.CANCEL if policy.cancels else Step.WAIT)


def _why_start_again(evidence: Evidence, progress: Progress, policy: Policy) -> str:
    if policy.cancels and not progress.cancels:
        return "cancellation was turned on"
    if reason := _activity(evidence.between(progress.clear_until, evidence.until)):
        return reason
    has_nothing_left_to_do = len(progress.deadlines) == 2 and not policy.cancels
    recent = evidence.between(progress.clear_until - LONGEST_GAP_MINUTES * 60, evidence.until)
    if not has_nothing_left_to_do and LONG_GAP.search(recent):
        return f"it may have been busy during {LONGEST_GAP_MINUTES} min without good samples"
    return ""


def _activity(letters: str) -> str:
    """Returns the strongest sign of work among the minutes, in words, or "" if there is none."""
    for letter in ACTIVE_MINUTES:
        if letter in letters:
            return REASONS[letter]
    return ""


def _why_not_idle(evidence: Evidence, start: float, end: float) -> str:
    if start < evidence.start:
        return "it has not run for long enough"
    if reason := _activity(evidence.between(start, evidence.until)):
        return reason
    window = evidence.between(start, end)
    is_mostly_idle = window.count(Minute.IDLE) >= LEAST_IDLE_SHARE * (end - start) / 60
    is_idle_now = evidence.between(end - 60, end) == Minute.IDLE
    if is_mostly_idle and is_idle_now:
        return ""
    doubtful = window.replace(Minute.IDLE, "")
    return REASONS[doubtful[-1] if doubtful else Minute.UNMEASURED]


def why_spared(run: Run | Record, policy: Policy) -> str:
    """Returns why the policy leaves a run alone whatever its GPUs do, or "" if it does not."""
    kinds_with_exemptions = {kind for kind, _ in policy.exempt}
    for kind in EXEMPT_BY:
        name = getattr(run, kind).lower()
        if (kind, name) in policy.exempt:
            return f"its {kind} is exempt"
        if not name and kind in kinds_with_exemptions:
            return f"its {kind} is unknown, and may be exempt"
    # Slurm does not say when the suspension was, and it looks like idleness.
    if run.state in ("SUSPENDED", "STOPPED") or run.suspended_seconds:
        return "it has been suspended"
    if "+" in run.display_id:
        return "it is part of a heterogeneous job"
    if any(map(gres.is_shared, gres.gpus(run.alloc_tres, run.gres_detail))):
        return REASONS[Minute.SHARED]
    return ""


def whole_minute(moment: float) -> float:
    return moment // 60 * 60


def granted(run: Run) -> int:
    """Returns how many devices Slurm gave the run."""
    return sum(gres.gpus(run.alloc_tres, run.gres_detail).values())


def deadline(now: float, policy: Policy) -> float:
    """Returns when the next step is due: on a whole minute, as a warning states it."""
    return math.ceil((now + policy.grace_seconds) / 60) * 60
