"""What a job asked for, and how it was submitted."""

from typing import TypedDict

from gpustats.access.callers import Caller
from gpustats.access.models import Role
from gpustats.ledger.models import Job
from jobs.models import Run


class Spec(TypedDict):
    """The submit line and the paths are None for a caller who may not see them, and "" if unknown."""

    submitLine: str | None
    workDir: str | None
    timeLimitMinutes: int | None
    requestedTres: str
    stdout: str | None
    stderr: str | None


def may_see_private(caller: Caller, job: Job) -> bool:
    """Returns whether the caller is the job's owner or an admin. A submit line or a path may hold a secret."""
    is_owner = bool(job.user) and caller.name == job.user and caller.role in (Role.USER, Role.VIEWER)
    return caller.is_admin or is_owner


def spec(caller: Caller | None, job: Job, runs: list[Run]) -> Spec:
    """Returns each fact from the last run that has it."""

    def latest(field: str) -> str:
        return next((text for run in reversed(runs) if (text := getattr(run, field))), "")

    def private(field: str) -> str | None:
        return latest(field) if caller and may_see_private(caller, job) else None

    time_limit = runs[-1].time_limit if runs else None
    return {
        "submitLine": private("submit_line"),
        "workDir": private("work_dir"),
        "timeLimitMinutes": time_limit // 60 if time_limit else None,
        "requestedTres": latest("req_tres"),
        "stdout": private("stdout"),
        "stderr": private("stderr"),
    }
