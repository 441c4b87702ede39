"""The live policy: one pass over the running jobs."""

import time
from functools import partial

from django.conf import settings
from django.db import transaction

from gpustats.config.idle_policy import Policy
from gpustats.ledger import lock, task_status
from gpustats.lib import times
from gpustats.policy import audit, cancelling, decision, evidence, sending
from gpustats.policy.decision import Progress, Step
from gpustats.policy.messages import Notice
from gpustats.policy.models import Action, Spell
from jobs.models import Run

WARNINGS = (Step.FIRST, Step.SECOND)


def on_schedule() -> None:
    if settings.IDLE_POLICY.is_on:
        with task_status.recorded("idle policy"):
            cancelling.settle_unknown()
            _look_at_running_jobs(settings.IDLE_POLICY)
            _announce_cancellations(settings.IDLE_POLICY)


def _look_at_running_jobs(policy: Policy) -> None:
    running = Run.objects.filter(end=None, state="RUNNING", has_gpus=True, start__isnull=False)
    # Before the cursor, so that our samples are never older than those for which another worker ended a spell.
    spells = Spell.objects.filter(raw_id__in=running.values("job_id")).order_by("number")
    latest = {(spell.cluster, spell.raw_id, spell.run_start): spell for spell in spells}
    until = lock.state().cursor or 0
    start = until // 60 * 60 - policy.after_seconds
    summaries, timelines = evidence.summaries(start, until), evidence.Timelines(policy)
    # By node, so that neighbours find its timeline at hand.
    for run in running.order_by("nodes", "id"):
        last, summary = latest.get((run.cluster, run.job_id, run.start or 0)), summaries[run.id]
        spell = last if last and last.is_open else None
        if not spell and (summary.was_busy or not summary.could_be_idle(run, policy)):
            continue
        if decision.why_spared(run, policy):
            continue
        since = min(start, spell.clear_until - decision.LONGEST_GAP * 60) if spell else start
        places = summary.places if since >= start else evidence.summaries(since, until, run)[run.id].places
        seen = timelines.of_run(run, places, since, until)
        progress = _progress(spell) if spell else None
        step, reason = decision.decide(seen, progress, time.time(), policy)
        if spell and step == Step.RESET:
            _reset(spell, run, reason)
        elif spell and progress:
            _go_on(spell, run, step, progress, until // 60 * 60, policy)
        elif step == Step.FIRST:
            spell = _begin(run, last, start, policy)
            _go_on(spell, run, step, _progress(spell), until // 60 * 60, policy)


def _progress(spell: Spell) -> Progress:
    delivered = spell.action_set.filter(step__in=WARNINGS, channel=Action.Channel.EMAIL, outcome=Action.Outcome.DONE)
    deadlines = delivered.order_by("id").values_list("deadline", flat=True)
    return Progress(spell.clear_until, spell.cancels, tuple(one or 0 for one in deadlines))


def _begin(run: Run, last: Spell | None, since: float, policy: Policy) -> Spell:
    key = {
        "cluster": run.cluster,
        "raw_id": run.job_id,
        "run_start": run.start,
        "number": last.number + 1 if last else 1,
    }
    terms = {"since": since, "clear_until": since + policy.after_seconds, "cancels": policy.cancels}
    return Spell.objects.get_or_create(**key, defaults=terms)[0]


@transaction.atomic
def _reset(spell: Spell, run: Run, reason: str) -> None:
    if cancelling.is_done_or_unknown(run):
        return  # its last gasp; the owner may still have to be told
    if Spell.objects.filter(id=spell.id, is_open=True).update(is_open=False):
        detail = f"Earlier warnings no longer count: {reason}"
        audit.entry(
            run, Step.RESET, Action.Channel.NONE, spell=spell, outcome=Action.Outcome.DONE, detail=detail
        ).save()


def _go_on(spell: Spell, run: Run, step: Step, progress: Progress, until: float, policy: Policy) -> None:
    # A spell that has once been without cancellation stays so, as one of its warnings may not have spoken of it.
    spell.cancels &= policy.cancels
    spell.clear_until = max(spell.clear_until, until)
    spell.save(update_fields=["cancels", "clear_until"])
    if step == Step.NOTHING or cancelling.is_done_or_unknown(run):
        return
    if step == Step.CANCEL:
        if action := audit.claim(spell, run, step, Action.Channel.SLURM):
            audit.carry_out(action, partial(cancelling.for_idleness, run, policy))
    elif step == Step.WAIT:  # the last warning's webhook may be outstanding
        step = WARNINGS[len(progress.deadlines) - 1]
        _send(spell, Notice(run, step, spell.since, until, progress.deadlines[-1], spell.cancels), policy)
    else:
        _send(
            spell, Notice(run, step, spell.since, until, decision.deadline(time.time(), policy), spell.cancels), policy
        )


def _send(spell: Spell, notice: Notice, policy: Policy) -> None:
    channels = {Action.Channel.EMAIL: sending.email}
    channels |= {Action.Channel.WEBHOOK: sending.webhook} if policy.webhook else {}
    for channel, send in channels.items():
        if action := audit.claim(spell, notice.run, notice.step, channel, notice.deadline):
            audit.carry_out(action, partial(send, notice))


def _announce_cancellations(policy: Policy) -> None:
    """Apart from the running jobs, as one whose notice failed is no longer among them."""
    done = Action.objects.filter(channel=Action.Channel.SLURM, outcome=Action.Outcome.DONE)
    for spell in Spell.objects.filter(id__in=done.filter(time__gt=time.time() - times.DAY).values("spell_id")):
        if run := Run.objects.filter(job_id=spell.raw_id, cluster=spell.cluster, start=spell.run_start).first():
            _send(spell, Notice(run, Step.CANCEL, spell.since, spell.clear_until, None, True), policy)
