"""A job's Cancel button."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from gpustats.access.callers import Caller
from gpustats.ledger.models import Job
from gpustats.policy import cancelling
from gpustats.policy.models import Action
from gpustats.reports.errors import Problem
from gpustats.reports.jobs import visible_job
from gpustats.web.pages import error_page, history_page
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


@history_page
def cancel(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    if request.method != "POST":
        response = error_page(request, 405, "Nothing was cancelled. Use the Cancel button on the job's page.")
        response["Allow"] = "POST"
        return response
    job = visible_job(caller, our_id)
    if not cancelling.may_cancel(caller, job):
        raise Problem(403, "Only admins and a job's owner may cancel it, and only where cancellation is on.")
    run = cancelling.current_run(job)
    if run is None or request.POST.get("start") != str(run.start):
        messages.error(request, "The run that the page showed had already ended, so nothing was cancelled.")
    elif not cancelling.is_done_or_unknown(run):  # or this is a second click
        cancelling.on_request(run, caller)  # the job's page says how it went
    return redirect("job", job.id)
