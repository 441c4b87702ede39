"""Cancels a run. Slurm is asked before, that the id still stands for it, and after, that it has ended."""

import logging
import time

from django.conf import settings
from django.db.models import QuerySet

from gpustats.access.callers import Caller
from gpustats.config.idle_policy import Policy
from gpustats.ledger.models import Job
from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact
from gpustats.policy import audit, decision
from gpustats.policy.decision import Step
from gpustats.policy.models import Action
from jobs import pseudonyms, sync
from jobs.errors import ResultUnknown, SlurmError
from jobs.models import Run
from jobs.record import ENDING, LOST, Record
from jobs.source import Source, cancel_refusal

# Before each reading of a job that Slurm has been asked to cancel.
CONFIRM_PAUSES_SECONDS = (0, 0.5, 1, 2)
# A request that got no answer may wait this long in slurmrestd or slurmctld, and still be carried out.
IN_FLIGHT_SECONDS = 300
CLOCK_SKEW_SECONDS = 600
logger = logging.getLogger(__name__)


def for_idleness(run: Run, policy: Policy) -> str:
    """Cancels an idle run, unless Slurm's present record of it gives a reason not to."""
    source = sync.configured()
    record = _running_record(source, run)
    reason = decision.why_spared(record, policy)
    if not reason and record.state != "RUNNING":
        reason = f"it is {record.state}"
    if reason:
        raise UserError(f"Job {run.display_id} was not cancelled, as {reason}.")
    _cancel_and_confirm(source, run, record)
    return "Idle after two warnings"


def may_cancel(caller: Caller, job: Job) -> bool:
    if not settings.IDLE_POLICY.cancels:
        return False
    is_owner = bool(job.user) and caller.name == job.user
    return caller.is_admin or is_owner


def current_run(job: Job) -> Run | None:
    return Run.objects.filter(id=job.last_run_id or 0, start__isnull=False, end=None).first()


def on_request(run: Run, caller: Caller) -> Action:
    """Cancels a run for the Cancel button, and returns the audit log's entry, which says how it went."""

    def cancel() -> str:
        source = sync.configured()
        _cancel_and_confirm(source, run, _running_record(source, run))
        return "The Cancel button"

    action = audit.entry(run, Step.CANCEL, Action.Channel.SLURM, actor=caller.name)
    action.save()
    audit.carry_out(action, cancel)
    return action


def last_attempt(run: Run) -> Action | None:
    """Returns the entry that cancelled the run, or else the latest that may have, or else the latest failure."""
    attempts = _attempts(run).order_by("id")
    done = attempts.filter(outcome=Action.Outcome.DONE)
    return done.first() or _not_failed(attempts).last() or attempts.last()


def is_done_or_unknown(run: Run) -> bool:
    """Returns whether the run was cancelled from here, or may have been. No other attempt is made then."""
    return _not_failed(_attempts(run)).exists()


def settle_unknown() -> None:
    """Gives each cancellation whose result is unknown its outcome, once Slurm shows it. Sends no request again."""
    for action in Action.objects.filter(channel=Action.Channel.SLURM, outcome=Action.Outcome.BEGUN):
        run = Run.objects.filter(job_id=action.raw_id, cluster=action.cluster, start=action.run_start).first()
        if run is None:
            continue
        try:
            _settle(action, run)
        except SlurmError as error:
            logger.warning("The result of the %s is still unknown: %s", action, redact(str(error)))


def _attempts(run: Run) -> QuerySet[Action]:
    return Action.objects.filter(
        raw_id=run.job_id, cluster=run.cluster, run_start=run.start or 0, channel=Action.Channel.SLURM
    )


def _not_failed(attempts: QuerySet[Action]) -> QuerySet[Action]:
    return attempts.exclude(outcome=Action.Outcome.FAILED)


def _running_record(source: Source, run: Run) -> Record:
    """Returns Slurm's present record of the run. Raises UserError if the run is over."""
    record = source.job(run.job_id)
    if record is None:
        raise UserError(
            f"Job {run.display_id} was not cancelled, as Slurm no longer shows it",
            "if PrivateData hides it, give gpustats' Slurm user AdminLevel=Operator",
        )
    if record.end is not None:
        raise UserError(f"Job {run.display_id} was not cancelled, as Slurm no longer runs it.")
    if not _is_same_run(run, record):
        raise UserError(f"Job {run.display_id} was not cancelled, as its id now stands for another run.")
    return record


def _is_same_run(run: Run, record: Record) -> bool:
    """Returns whether a record is of this run. Ids wrap, differ by cluster, and outlive a requeue."""
    user = "" if pseudonyms.is_pseudonym(run.user) else run.user  # Slurm still has the real name
    for ours, theirs in ((run.cluster, record.cluster), (user, record.user)):
        if ours and theirs and ours.lower() != theirs.lower():
            return False
    return record.submit == run.submit and record.start == run.start


def _cancel_and_confirm(source: Source, run: Run, record: Record) -> None:
    """Returns only if Slurm shows the run as cancelled."""
    try:
        source.cancel(record)
        after = _wait_for_end(source, run)
    except ResultUnknown as error:
        raise ResultUnknown(f"It is not yet known whether job {run.display_id} was cancelled: {error}") from None
    # Before v0.0.40, COMPLETING hides the state until the epilog is over. Those versions never refuse in silence.
    if after.state == "CANCELLED" or after.state in ENDING:
        return
    if after.end is not None:
        raise UserError(f"Job {run.display_id} was not cancelled, as it had just ended as {after.state}.")
    raise cancel_refusal(record, "it gave no error, but still runs the job")


def _wait_for_end(source: Source, run: Run) -> Record:
    """Returns the run as Slurm shows it after a cancel: ended, or else still held by the controller."""
    for pause in CONFIRM_PAUSES_SECONDS:
        time.sleep(pause)
        try:
            record = source.job(run.job_id)
        except SlurmError as error:
            raise ResultUnknown(str(error)) from None
        if record is None or not _is_same_run(run, record):
            raise ResultUnknown("Slurm no longer shows that run.")
        if record.end is not None:
            return record
    assert record is not None
    if record.is_accounted:  # which lags behind the controller
        raise ResultUnknown("accounting still shows it as running.")
    return record


def _settle(action: Action, run: Run) -> None:
    in_flight_until = action.time + IN_FLIGHT_SECONDS
    is_in_flight = time.time() < in_flight_until
    shown = _latest_word(run)
    if shown is None or shown.state in ENDING:
        return
    if shown.end is None:
        if not is_in_flight:
            detail = f"Job {run.display_id} was not cancelled: Slurm still showed it running minutes later."
            audit.record(action, Action.Outcome.FAILED, detail)
    elif shown.state == "CANCELLED" and shown.end <= in_flight_until + CLOCK_SKEW_SECONDS:
        audit.record(action, Action.Outcome.DONE, "Confirmed later: Slurm shows the job as cancelled")
    else:
        detail = f"Job {run.display_id} was not cancelled by this request: it ran on, and ended as {shown.state}."
        audit.record(action, Action.Outcome.FAILED, detail)


def _latest_word(run: Run) -> Run | Record | None:
    """Returns the stored run if the sync has seen its end, and else what Slurm now shows of it."""
    if run.end is not None and run.state not in ENDING:
        return None if run.state == LOST else run
    record = sync.configured().job(run.job_id)
    return record if record and _is_same_run(run, record) else None
