"""Lists of jobs in which each array is one row, made of those of its tasks that pass the filters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet

from gpustats.access.callers import Caller, scope_of
from gpustats.config.environment import boolean
from gpustats.ledger import arrays, bulk, folding
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.reports import params
from gpustats.reports.arrays import as_one_job
from gpustats.reports.jobs import JobShape, ListPage, job_shapes, matching


class FoldParams(params.Params):
    fold = params.Text("true makes one row of each array", boolean)


class ListParams(params.ListParams, FoldParams):
    pass


class Folded(NamedTuple):
    jobs: list[Job]  # one for each row; an array has one of its tasks
    array_by_job: dict[int, arrays.Sums]  # by that task's id


def load(caller: Caller, jobs: QuerySet[Job], rows: list[dict[str, Any]]) -> Folded:
    """Returns what some rows of `folding.ordered(jobs, ...)` stand for. Call it in `one_state`."""
    job_by_id = {job.id: job for job in jobs.filter(id__in=[row["row_id"] for row in rows])}
    rows = [row for row in rows if row["row_id"] in job_by_id]  # a CSV's rows were read a while ago
    key_by_task = {row["row_id"]: row["row_key"] for row in rows if job_by_id[row["row_id"]].array_id is not None}
    array_ids = {job_by_id[our_id].array_id for our_id in key_by_task}
    tasks = arrays.with_row_keys(jobs.filter(array_id__in=array_ids)).filter(row_key__in=list(key_by_task.values()))
    sums = arrays.add_up(tasks, scope_of(caller), "row_key")
    array_by_job = {our_id: sums[key] for our_id, key in key_by_task.items() if key in sums}
    return Folded([job_by_id[row["row_id"]] for row in rows], array_by_job)


def _shapes(caller: Caller, jobs: QuerySet[Job], rows: list[dict[str, Any]]) -> list[JobShape]:
    with one_state():
        folded = load(caller, jobs, rows)
        shapes = job_shapes(folded.jobs)
    for index, shape in enumerate(shapes):
        if sums := folded.array_by_job.get(shape["id"]):
            shapes[index] = as_one_job(shape, sums)
    return shapes


@one_state()
def list_page(caller: Caller, asked: Mapping[str, Any]) -> ListPage:
    """As `jobs.list_page`."""
    ordering = asked["ordering"]
    limit = asked["limit"]
    cursor = asked.get("cursor")
    jobs = matching(caller, asked)
    rows = list(folding.ordered(jobs, ordering, cursor and (cursor.rank, cursor.our_id))[: limit + 1])
    results = _shapes(caller, jobs, rows[:limit])
    if len(rows) <= limit:
        return ListPage(results, None)
    last = rows[limit - 1]
    return ListPage(results, params.Cursor(ordering, last["row_rank"], last["row_id"]))


def flat_rows(caller: Caller, asked: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """As `jobs.flat_rows`."""
    jobs = matching(caller, asked)
    batches = bulk.batches(folding.ordered(jobs, asked["ordering"]).iterator(), params.LARGEST_PAGE)
    return ({**shape, **shape["totals"]} for batch in batches for shape in _shapes(caller, jobs, batch))
