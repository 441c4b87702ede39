"""An array as a whole."""

from bisect import bisect_left
from itertools import accumulate
from typing import NotRequired, TypedDict

from django.db.models import Count, F, QuerySet
from django.db.models.functions import Round
from rest_framework import serializers

from gpustats.accounting import figures
from gpustats.ledger import arrays, job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.ledger.scope import EVERYTHING, Scope
from gpustats.lib import times
from gpustats.reports import common_findings, params
from gpustats.reports.common_findings import CommonFinding
from gpustats.reports.costs import costs, unpriced_hours
from gpustats.reports.errors import Problem
from gpustats.reports.jobs import JobShape, Totals, job_shapes
from gpustats.reports.waiting import Waiting, why_waiting

WORST_TASKS = 10
BAND_POINTS = 10  # of utilization
NO_GRADE = "An array's tasks are graded one by one."


class Band(TypedDict):
    fromPct: int
    tasks: int


class Spread(TypedDict):
    """Of the mean utilization of each measured task."""

    tasks: int
    min: float | None
    median: float | None
    max: float | None
    bands: list[Band]


class ArrayShape(TypedDict):
    arrayId: str
    cluster: str
    jobName: str
    userName: str
    account: str
    partition: str
    submit: str | None
    end: str | None
    isComplete: bool
    tasks: int
    isCountExact: bool
    states: dict[str, int]
    waiting: Waiting | None  # why the next tasks wait
    totals: Totals
    utilization: Spread
    findings: list[CommonFinding]
    worstTasks: list[JobShape]


class TaskCounts(TypedDict):
    tasks: int
    states: dict[str, int]


class Row(JobShape):
    array: NotRequired[TaskCounts]  # only in an array's row of a folded list


class ArrayParams(params.ClusterParams):
    task = serializers.IntegerField(
        min_value=0, max_value=10**10, required=False, help_text="404 unless it has this task"
    )


def find(scope: Scope, array_id: int, cluster: str | None = None, task: int | None = None) -> Job:
    """Returns a task of the newest array with this id that the caller may see."""
    jobs = scope.jobs()
    newest = arrays.newest_by_cluster(jobs, min(array_id, params.LARGEST_SQL_INTEGER), cluster)
    if task is not None:
        wanted = f"{array_id}_{task}"
        newest = {name: job for name, job in newest.items() if arrays.has_task(arrays.tasks_beside(job, jobs), wanted)}
    if not newest:
        raise Problem(404, "There is no such array." if task is None else "There is no such task.")
    if len(newest) > 1:
        message = f"Array {array_id} is in several clusters; choose one with `cluster`."
        raise Problem(409, message, clusters=list(newest))
    return next(iter(newest.values()))


@one_state()
def summary(task: Job, scope: Scope = EVERYTHING) -> ArrayShape:
    """Returns the array that a task is in. Its `isComplete` says that no task runs or waits any more."""
    jobs = scope.jobs()
    tasks = arrays.tasks_beside(task, jobs)
    sums = arrays.sums_of(task, jobs, scope)
    if sums is None:
        raise Problem(404, "There is no such array.")
    return {
        "arrayId": str(task.array_id),
        "cluster": task.array_cluster or task.cluster,
        "jobName": task.name,
        "userName": task.user,
        "account": task.account,
        "partition": task.partition,
        "submit": times.iso(task.array_submit),
        "end": times.iso(sums.as_job.end) if sums.has_ended else None,
        "isComplete": sums.has_ended,
        "tasks": sum(sums.states.values()),
        "isCountExact": sums.is_count_whole,
        "states": sums.states,
        "waiting": _why_waiting(tasks),
        "totals": _totals(sums),
        "utilization": _spread(tasks),
        "findings": common_findings.of_array(tasks, scope),
        "worstTasks": job_shapes(worst_tasks(tasks)),
    }


def as_one_job(task: JobShape, sums: arrays.Sums) -> Row:
    """Returns an array as a row of a list of jobs. It keeps the task's `id`, name and owner."""
    array_id = task["displayId"].partition("_")[0]
    whole = sums.as_job
    return {
        **task,
        "jobId": array_id,
        "displayId": array_id,
        "account": whole.account,
        "state": whole.state,
        "start": times.iso(whole.start),
        "end": times.iso(whole.end) if sums.has_ended else None,
        "firstSeen": times.iso(whole.first_seen),
        "lastSeen": times.iso(whole.last_seen),
        "isComplete": sums.has_ended,
        "gpuCount": whole.gpu_count,
        "nodeNames": [],
        "pendingReason": "",
        "expectedStart": None,
        "totals": _totals(sums),
        "array": {"tasks": sum(sums.states.values()), "states": sums.states},
    }


def _why_waiting(tasks: QuerySet[Job]) -> Waiting | None:
    next_tasks = list(tasks.filter(state="PENDING").order_by("start", "id")[:1])
    return next(iter(why_waiting(next_tasks).values()), None)


def _totals(sums: arrays.Sums) -> Totals:
    totals = figures.totals(sums.as_job)
    totals["grade"] = None
    totals["gradeReason"] = NO_GRADE
    return {**totals, **costs(sums.priced, totals["energyKwh"]), "unpricedGpuHours": unpriced_hours(sums.priced)}


def _spread(tasks: QuerySet[Job]) -> Spread:
    measured = tasks.filter(gpu_seconds__gt=0).annotate(mean=Round(100 * F("busy_seconds") / F("gpu_seconds"), 1))
    count_by_mean = dict(measured.values_list("mean").annotate(count=Count("*")).order_by("mean"))
    bands: list[Band] = [{"fromPct": start, "tasks": 0} for start in range(0, 100, BAND_POINTS)]
    for mean, count in count_by_mean.items():
        bands[min(int(mean // BAND_POINTS), len(bands) - 1)]["tasks"] += count
    if not count_by_mean:
        return {"tasks": 0, "min": None, "median": None, "max": None, "bands": bands}

    means = list(count_by_mean)
    tasks_up_to = list(accumulate(count_by_mean.values()))
    total = tasks_up_to[-1]
    lower_middle = means[bisect_left(tasks_up_to, (total + 1) // 2)]
    upper_middle = means[bisect_left(tasks_up_to, total // 2 + 1)]
    median = round((lower_middle + upper_middle) / 2, 1)
    return {"tasks": total, "min": means[0], "median": median, "max": means[-1], "bands": bands}


def worst_tasks(tasks: QuerySet[Job]) -> list[Job]:
    """Returns the tasks that wasted most, but none whose waste may be another job's doing."""
    judged = tasks.filter(gpu_seconds__gt=F("busy_seconds"), is_shared=False, is_suspended=False)
    return list(job_search.ordered(judged, "-wastedGpuHours")[:WORST_TASKS])
