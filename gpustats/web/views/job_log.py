"""The live tail of a job's output, which the job's page fetches."""

from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.ledger.models import Job
from gpustats.lib import tailing
from gpustats.reports import job_logs, job_spec, jobs
from gpustats.reports.errors import Problem
from gpustats.web.pages import history_page, is_htmx

STOP_POLLING = 286  # the HTTP status by which htmx is told so


class Tail(NamedTuple):
    title: str
    path: str = ""
    text: str = ""
    size: int = 0
    refusal: str = ""

    @property
    def is_cut(self) -> bool:
        return self.size > job_logs.MOST_BYTES


def context(caller: Caller, job: Job) -> dict[str, Any]:
    """Returns, for the job's page, whether to show the log, or how to begin."""
    return {"may_read_log": job_spec.may_see_private(caller, job), "reads_logs": bool(settings.LOG_ROOTS)}


@history_page
def tail(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    job = jobs.visible_job(caller, our_id)
    try:
        tails = _tails(job, job_logs.files(caller, job))
    except Problem as problem:
        if problem.status_code == 403:
            raise
        tails = [Tail("Output", refusal=str(problem.detail))]
    status = STOP_POLLING if job.is_complete and is_htmx(request) else 200
    return render(request, "parts/job_log_tails.html", {"tails": tails}, status=status)


def _tails(job: Job, log: job_logs.LogFiles) -> list[Tail]:
    if log["stderr"] == log["stdout"]:
        return [_tail(job, log, "stdout", "Output and errors", log["stdout"])]
    return [_tail(job, log, "stdout", "Output", log["stdout"]), _tail(job, log, "stderr", "Errors", log["stderr"])]


def _tail(job: Job, log: job_logs.LogFiles, stream: str, title: str, path: str | None) -> Tail:
    try:
        piece = job_logs.piece(job, log, stream)
    except Problem as problem:
        return Tail(title, refusal=tailing.readable(str(problem.detail)))
    return Tail(title, tailing.readable(path or ""), tailing.readable(piece["text"]), piece["size"])
