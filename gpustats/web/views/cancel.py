"""A job's Cancel button."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from gpustats.access.callers import Caller
from gpustats.ledger.models import Job
from gpustats.policy import cancelling
from gpustats.policy.models import Action
from gpustats.reports.errors import Problem
from gpustats.reports.jobs import visible_job
from gpustats.web.pages import history_page
from jobs.models import Run


def context(caller: Caller, job: Job) -> dict[str, Any]:
    """Returns, for the job's page, how the last attempt to cancel it went, and the run that the caller may cancel."""
    run = Run.objects.filter(id=job.last_run_id or 0).first()
    attempt = cancelling.last_attempt(run) if run else None
    if attempt and attempt.outcome != Action.Outcome.FAILED:
        return {"cancellation": attempt}
    if not cancelling.may_cancel(caller, job):
        return {}
    return {"cancellation": attempt, "cancellable": cancelling.current_run(job)}


@require_POST
@history_page
def cancel(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    job = visible_job(caller, our_id)
    if not cancelling.may_cancel(caller, job):
        raise Problem(403, "Only admins and a job's owner may cancel it, and only where cancellation is on.")
    run = cancelling.current_run(job)
    if run is None or request.POST.get("start") != str(run.start):
        raise Problem(409, "The run that the page showed has ended, so nothing was cancelled. Reload the page.")
    if not cancelling.is_done_or_unknown(run):  # or this is a second click
        action = cancelling.on_request(run, caller)
        if action.outcome == Action.Outcome.FAILED:
            raise Problem(409, action.detail)
    return redirect("job", job.id)
