"""A job's output: which files it is in, and pieces of them. For its owner and admins only."""

from typing import TypedDict

from django.conf import settings
from rest_framework import serializers

from gpustats.access import log_files
from gpustats.access.callers import Caller
from gpustats.ledger import job_search
from gpustats.ledger.models import Job
from gpustats.lib.tailing import Piece
from gpustats.reports import job_spec, params
from gpustats.reports.errors import Problem
from jobs import output_paths

MOST_BYTES = 64 * 1024  # in one piece
STREAMS = output_paths.OutputPaths._fields


class LogParams(params.Params):
    offset = serializers.IntegerField(
        min_value=0,
        max_value=params.LARGEST_SQL_INTEGER,
        required=False,
        help_text="In bytes: 0 for the start, or the last reply's `offset` for what follows. Default: the file's end",
    )
    stream = serializers.ChoiceField(STREAMS, default="stdout")


class LogFiles(TypedDict):
    stdout: str | None  # None until the job starts
    stderr: str | None
    isGuessed: bool  # Slurm has not given the names, so these are its default
    isComplete: bool


def files(caller: Caller, job: Job) -> LogFiles:
    """Returns the paths of the job's last run that has started. No file is looked at."""
    if not job_spec.may_see_private(caller, job):
        raise Problem(403, "Only a job's owner and admins may read its log.")
    runs = job_search.runs_of(job)
    if not runs:
        raise Problem(404, "Slurm has given no record of this job, so its log's name is unknown.")
    started = [run for run in runs if run.start is not None]
    if not started:
        return {"stdout": None, "stderr": None, "isGuessed": False, "isComplete": job.is_complete}

    *earlier_runs, run = started
    spec = job_spec.spec(caller, job, runs)  # all runs have the same names, but Slurm may have given them for only one
    run.work_dir = spec["workDir"] or ""
    run.stdout = spec["stdout"] or ""
    run.stderr = spec["stderr"] or ""
    if run.is_batch is False and not run.stdout:
        raise Problem(404, "This is not a batch job, so its output went to the terminal that started it.")
    restarts = sum(earlier.state != "RESIZING" for earlier in earlier_runs)
    paths = output_paths.of_run(run, restarts)
    if paths is None:
        raise Problem(404, "Slurm has not said which folder this job ran in, so its log cannot be found.")
    is_guessed = not run.stdout and run.is_batch is None
    return {"stdout": paths.stdout, "stderr": paths.stderr, "isGuessed": is_guessed, "isComplete": job.is_complete}


def piece(job: Job, log: LogFiles, stream: str, offset: int | None = None) -> Piece:
    """Returns a piece of one of the files that `files` gave."""
    instead = f"On a login node, `gpustats logs {job.display_id}` reads it as you."
    if not settings.LOG_ROOTS:
        raise Problem(404, f"This server reads no logs, as GPUSTATS_LOG_ROOTS is not set. {instead}")
    path = log["stderr"] if stream == "stderr" else log["stdout"]
    if path is None:
        raise Problem(404, "This job has not started, so it has no log.")
    try:
        return log_files.read(path, job.user, offset, MOST_BYTES)
    except log_files.Refused as refusal:
        is_guessed = log["isGuessed"] and path == log["stdout"]
        guess = " Slurm has not given the log's name, so only its default was tried." if is_guessed else ""
        raise Problem(404, f"{refusal}{guess} {instead}") from None
    except log_files.NotAnswering:
        raise Problem(503, "The log's file system is not answering. Try again later.", {"Retry-After": "10"}) from None
