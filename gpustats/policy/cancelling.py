"""Cancels a run, once Slurm has confirmed that the id still stands for it."""

from django.conf import settings

from gpustats.access.callers import Caller
from gpustats.errors import UserError
from gpustats.ledger.models import Job
from gpustats.policy import audit, decision
from gpustats.policy.config import Policy
from gpustats.policy.decision import Step
from gpustats.policy.models import Action
from jobs import sync
from jobs.models import Run
from jobs.record import Record


def for_idleness(run: Run, policy: Policy) -> str:
    source = sync.configured()
    record = _same_run(run, source.job(run.job_id))
    if reason := decision.why_spared(record, policy) or (record.state != "RUNNING" and f"it is {record.state}"):
        raise UserError(f"Job {run.display_id} was not cancelled, as {reason}.")
    source.cancel(run.job_id)
    return "Idle after two warnings"


def may_cancel(caller: Caller, job: Job) -> bool:
    return bool(settings.IDLE_POLICY.cancels and (caller.is_admin or (job.user and caller.name == job.user)))


def current_run(job: Job) -> Run | None:
    return Run.objects.filter(id=job.last_run_id or 0, start__isnull=False, end=None).first()


def on_request(run: Run, caller: Caller) -> Action:
    def cancel() -> str:
        source = sync.configured()
        _same_run(run, source.job(run.job_id))
        source.cancel(run.job_id)
        return "The Cancel button"

    action = audit.entry(run, Step.CANCEL, Action.Channel.SLURM, actor=caller.name)
    action.save()
    audit.carry_out(action, cancel)
    return action


def record_of(run: Run) -> Action | None:
    """The entry that says that it was cancelled from here."""
    own = Action.objects.filter(raw_id=run.job_id, cluster=run.cluster, run_start=run.start or 0)
    return own.filter(channel=Action.Channel.SLURM, outcome=Action.Outcome.DONE).order_by("time").first()


def _same_run(run: Run, record: Record | None) -> Record:
    """Ids wrap, differ by cluster, and outlive a requeue."""
    if record is None or record.end is not None:
        raise UserError(f"Job {run.display_id} was not cancelled, as Slurm no longer runs it.")
    names = ((run.cluster, record.cluster), (run.user, record.user))
    is_another = any(ours and theirs and ours.lower() != theirs.lower() for ours, theirs in names)
    if is_another or (record.submit, record.start) != (run.submit, run.start):
        raise UserError(f"Job {run.display_id} was not cancelled, as its id now stands for another run.")
    return record
