"""Arrays in the table of jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import QuerySet

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting import figures
from gpustats.ledger import arrays, folding, job_search
from gpustats.ledger.models import Job
from gpustats.reports import slurm_ids
from gpustats.reports.arrays import as_one_job

# What a row of the table shows of one job alone.
OF_ONE_TASK = {"sparkline": None, "finding": None, "why": None}


def show_as_arrays(rows: list[Any], array_by_job: Mapping[int, arrays.Sums | None]) -> None:
    """Turns those rows of the table that stand for arrays into the arrays' own."""
    for row in rows:
        if sums := array_by_job.get(row["id"]):
            row.update(as_one_job(row, sums), **OF_ONE_TASK)


def add_recoverable(rows: list[dict[str, Any]], jobs: QuerySet[Job], folded_rows: Sequence[dict[str, Any]]) -> None:
    """Gives each row of a folded list of findings what all its jobs could recover."""
    keys = [row["row_key"] for row in folded_rows]
    sums = folding.ordered(jobs, "recoverableGpuHours").filter(row_key__in=keys)
    seconds_by_job = {row["row_id"]: row["row_rank"] for row in sums}
    for row in rows:
        row["recoverable"] = figures.hours(seconds_by_job[row["id"]])


def searched_for(caller: Caller, words: str) -> list[Job]:
    """Returns a task of each array that a search names, by its id or by that of a waiting task."""
    try:
        slurm_id = job_search.clean_job_id(slurm_ids.without_range(words))
    except ValueError:
        return []
    return [job for job, is_array in slurm_ids.meanings(visible_jobs(caller), slurm_id) if is_array]
