"""The live policy: one pass over the running jobs."""

import time
from functools import cache, partial
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from gpustats.config.idle_policy import Policy
from gpustats.ledger import lock, task_status
from gpustats.ledger.health import checking, harms
from gpustats.lib import times
from gpustats.policy import audit, cancelling, decision, evidence, sending
from gpustats.policy.decision import Evidence, Progress, Step
from gpustats.policy.messages import Notice
from gpustats.policy.models import Action, Spell
from jobs.models import Run

WARNINGS = (Step.FIRST, Step.SECOND)
HEALTH_BUDGET_SECONDS = 10


class RunKey(NamedTuple):
    cluster: str
    raw_id: str
    start: int


def on_schedule() -> None:
    if settings.IDLE_POLICY.is_on:
        with task_status.recorded("idle policy"):
            cancelling.settle_unknown()
            _look_at_running_jobs(settings.IDLE_POLICY)
            _announce_cancellations(settings.IDLE_POLICY)


def _look_at_running_jobs(policy: Policy) -> None:
    running = Run.objects.filter(end=None, state="RUNNING", has_gpus=True, start__isnull=False)
    # Before the cursor, so that our samples are never older than those for which another worker ended a spell.
    latest_spells = _latest_spells(running)
    cursor = lock.state().cursor or 0
    until = decision.whole_minute(cursor)
    start = until - policy.after_seconds
    summaries = evidence.summaries(start, cursor)
    timelines = evidence.Timelines(policy)
    # Upkeep checks the cards too, but may not have got to the samples that we are about to act on.
    check_cards = cache(partial(checking.catch_up, HEALTH_BUDGET_SECONDS))

    # By node, so that neighbours find its timeline at hand.
    for run in running.order_by("nodes", "id"):
        latest = latest_spells.get(RunKey(run.cluster, run.job_id, run.start or 0))
        open_spell = latest if latest and latest.is_open else None
        summary = summaries[run.id]
        looks_idle = not summary.was_busy and summary.could_be_idle(run, policy)
        if not (open_spell or looks_idle) or decision.why_spared(run, policy):
            continue
        check_cards()
        if harms.is_run_hurt(run):
            continue
        if open_spell:
            seen = _evidence_for_spell(open_spell, run, timelines, summary.places, start, cursor)
            _follow(open_spell, run, seen, policy)
        else:
            seen = timelines.of_run(run, summary.places, start, cursor)
            if decision.decide(seen, None, time.time(), policy).step == Step.FIRST:
                spell = _begin(run, latest, start, policy)
                _take_step(spell, run, Step.FIRST, _progress(spell), until, policy)


def _latest_spells(runs: QuerySet[Run]) -> dict[RunKey, Spell]:
    spells = Spell.objects.filter(raw_id__in=runs.values("job_id")).order_by("number")
    return {RunKey(spell.cluster, spell.raw_id, spell.run_start): spell for spell in spells}


def _evidence_for_spell(
    spell: Spell, run: Run, timelines: evidence.Timelines, places: set[evidence.Place], start: float, cursor: float
) -> Evidence:
    """Returns the evidence from `start`, or from earlier if the spell was last looked at long ago."""
    since = spell.clear_until - decision.LONGEST_GAP_MINUTES * 60
    if since < start:
        start = since
        places = evidence.summaries(start, cursor, only=run)[run.id].places
    return timelines.of_run(run, places, start, cursor)


def _follow(spell: Spell, run: Run, seen: Evidence, policy: Policy) -> None:
    """Does what is due for a run whose warnings have begun."""
    progress = _progress(spell)
    step, reason = decision.decide(seen, progress, time.time(), policy)
    if step == Step.RESET:
        _reset(spell, run, reason)
    else:
        _take_step(spell, run, step, progress, decision.whole_minute(seen.until), policy)


def _progress(spell: Spell) -> Progress:
    delivered = spell.action_set.filter(step__in=WARNINGS, channel=Action.Channel.EMAIL, outcome=Action.Outcome.DONE)
    deadlines = tuple(warning.deadline or 0 for warning in delivered.order_by("id"))
    return Progress(spell.clear_until, spell.cancels, deadlines)


def _begin(run: Run, previous: Spell | None, since: float, policy: Policy) -> Spell:
    """Returns the run's next spell, which another worker may have just stored."""
    spell, _ = Spell.objects.get_or_create(
        cluster=run.cluster,
        raw_id=run.job_id,
        run_start=run.start or 0,
        number=previous.number + 1 if previous else 1,
        defaults={"since": since, "clear_until": since + policy.after_seconds, "cancels": policy.cancels},
    )
    return spell


@transaction.atomic
def _reset(spell: Spell, run: Run, reason: str) -> None:
    if cancelling.is_done_or_unknown(run):
        return  # activity as it is killed; the owner may still have to be told
    if Spell.objects.filter(id=spell.id, is_open=True).update(is_open=False):
        entry = audit.entry(run, Step.RESET, Action.Channel.NONE, spell=spell, outcome=Action.Outcome.DONE)
        entry.detail = f"Earlier warnings no longer count: {reason}"
        entry.save()


def _take_step(spell: Spell, run: Run, step: Step, progress: Progress, until: float, policy: Policy) -> None:
    # A spell that has once been without cancellation stays so, as one of its warnings may not have spoken of it.
    spell.cancels &= policy.cancels
    spell.clear_until = max(spell.clear_until, until)
    spell.save(update_fields=["cancels", "clear_until"])
    if step == Step.NOTHING or cancelling.is_done_or_unknown(run):
        return
    if step == Step.CANCEL:
        if action := audit.claim(spell, run, step, Action.Channel.SLURM):
            audit.carry_out(action, partial(cancelling.for_idleness, run, policy))
        return
    if step == Step.WAIT:  # the last warning's webhook may be outstanding
        step = WARNINGS[len(progress.deadlines) - 1]
        deadline = progress.deadlines[-1]
    else:
        deadline = decision.deadline(time.time(), policy)
    _send(spell, Notice(run, step, spell.since, until, deadline, spell.cancels), policy)


def _send(spell: Spell, notice: Notice, policy: Policy) -> None:
    senders = {Action.Channel.EMAIL: sending.email}
    if policy.webhook:
        senders[Action.Channel.WEBHOOK] = sending.webhook
    for channel, send in senders.items():
        if action := audit.claim(spell, notice.run, notice.step, channel, notice.deadline):
            audit.carry_out(action, partial(send, notice))


def _announce_cancellations(policy: Policy) -> None:
    """Tells owners of the last day's cancellations. A run whose notice failed is no longer among the running."""
    cancellations = Action.objects.filter(
        channel=Action.Channel.SLURM, outcome=Action.Outcome.DONE, time__gt=time.time() - times.DAY
    )
    for spell in Spell.objects.filter(id__in=cancellations.values("spell_id")):
        if run := Run.objects.filter(job_id=spell.raw_id, cluster=spell.cluster, start=spell.run_start).first():
            _send(spell, Notice(run, Step.CANCEL, spell.since, spell.clear_until, deadline=None, cancels=True), policy)
