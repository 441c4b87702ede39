"""Finds the tasks of an array, and adds them up.

Tasks are of one array if they share its id and Slurm's cluster, and were submitted together.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from django.db.models import Case, F, Max, Min, OuterRef, Q, QuerySet, Subquery, Sum, When
from django.db.models.functions import Coalesce

from gpustats.ledger import bulk, job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.grouping import Line
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib.times import DAY
from jobs import array_tasks
from jobs.array_tasks import TaskStates

# A task's submit time differs from its array's only if its first run, or its submit time, never reached us.
REUSED_AFTER_SECONDS = 30 * DAY
IS_RANGE = Q(display_id__contains="[")
SUMMED_FIELDS = (
    "device_seconds", "gpu_seconds", "busy_seconds", "idle_seconds", "engine_seconds", "memory_seconds",
    "memory_used_seconds", "power_seconds", "joules", "held_seconds", "allocated_seconds",
)  # fmt: skip
# The fields of a job that an array has too.
FIELDS: dict[str, Any] = {
    **{name: Sum(name) for name in SUMMED_FIELDS},
    **{name: Max(name) for name in ("max_utilization", "max_memory", "last_seen", "end", "gpu_count", "account")},
    **{name: Min(name) for name in ("min_utilization", "first_seen")},
    "start": Coalesce(Min("start", filter=Q(held_seconds__gt=0)), Min("start")),
    "state": Coalesce(
        Min("state", filter=job_search.RUNNING_IN_SLURM),
        Min("state", filter=Q(state="PENDING")),
        Min("state", filter=~Q(state="COMPLETED")),
        Min("state"),
    ),
}


class Sums(NamedTuple):
    """What the tasks of one array add up to."""

    as_job: Job  # never stored; it has only FIELDS
    priced: Amounts | None
    states: dict[str, int]
    is_count_whole: bool

    @property
    def has_ended(self) -> bool:
        return array_tasks.UNFINISHED.isdisjoint(self.states)


def tasks_beside(task: Job, jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Returns those of the jobs that are in a task's array."""
    submit = task.array_submit or 0
    at_that_time = (submit - REUSED_AFTER_SECONDS, submit + REUSED_AFTER_SECONDS)
    same_name = Q(array_id=task.array_id, array_cluster=task.array_cluster)
    # The very same second settles it, even where one source names the user differently, or not at all.
    same_submission = Q(array_submit=submit) | Q(user=task.user, array_submit__range=at_that_time)
    return jobs.filter(same_name, same_submission)


def newest_by_cluster(jobs: QuerySet[Job], array_id: int, cluster: str | None) -> dict[str, Job]:
    """Returns a task of the newest array with this id in each of Slurm's clusters. `cluster` may be a label too."""
    tasks = jobs.filter(array_id=array_id)
    if cluster:
        in_slurm_cluster = tasks.filter(array_cluster=cluster)
        labelled = tasks.filter(cluster=cluster).values("array_cluster")
        tasks = in_slurm_cluster if in_slurm_cluster.exists() else tasks.filter(array_cluster__in=labelled)
    names = tasks.values_list("array_cluster", flat=True).distinct()
    return {name: tasks.filter(array_cluster=name).latest("array_submit", "id") for name in sorted(names)}


def has_task(tasks: QuerySet[Job], display_id: str) -> bool:
    """Returns whether a task such as 700_7 has a record, or is in a range of waiting tasks."""
    if tasks.filter(job_search.has_id(display_id)).exists():
        return True
    number = int(display_id.partition("_")[2])
    for range_id, waiting_tasks in tasks.filter(IS_RANGE).values_list("display_id", "last_run__waiting_tasks"):
        if any(number in numbers for numbers in array_tasks.ranges(waiting_tasks or range_id.split("[")[1][:-1])):
            return True
    return False


def with_row_keys(jobs: QuerySet[Job]) -> QuerySet[Any]:
    """Gives each job a `row_key` that only the tasks of one array share."""
    same_array = Job.objects.filter(
        array_id=OuterRef("array_id"),
        array_cluster=OuterRef("array_cluster"),
        user=OuterRef("user"),
        array_submit__lte=OuterRef("array_submit") + REUSED_AFTER_SECONDS,
    )
    newest_task = Subquery(same_array.order_by("-array_submit", "-id").values("id")[:1])
    return jobs.annotate(row_key=Case(When(array_id=None, then=F("id")), default=newest_task))


@one_state()
def sums_of(task: Job, jobs: QuerySet[Job], scope: Scope) -> Sums | None:
    """Returns the sums of a task's array, or None if linking has since removed it. `jobs` are the scope's."""
    return add_up(tasks_beside(task, jobs), scope, "array_id").get(task.array_id or 0)


def add_up(tasks: QuerySet[Job], scope: Scope, key: str) -> dict[int, Sums]:
    """Returns the sums of arrays by `key`: `row_key`, or `array_id` for the tasks of one. Call it in `one_state`."""
    aggregates = {f"total_{name}": aggregate for name, aggregate in FIELDS.items()}  # Django refuses a field's name
    as_jobs = {}
    for row in tasks.order_by().values(key).annotate(**aggregates):
        as_jobs[row[key]] = Job(**{name: row[f"total_{name}"] for name in FIELDS})
    priced = _priced(tasks, scope, key, list(as_jobs.values()))
    sums = {}
    for array_key, states in _states(tasks, key):
        sums[array_key] = Sums(as_jobs[array_key], priced.get(array_key), states.counts(), states.is_whole)
    return sums


def _states(tasks: QuerySet[Job], key: str) -> Iterator[tuple[int, TaskStates]]:
    uncut_by_job = dict(tasks.filter(IS_RANGE).values_list("id", "last_run__waiting_tasks"))
    rows = tasks.order_by(key, "start", "id").values_list(key, "id", "display_id", "state")
    for array_key, records in groupby(rows.iterator(bulk.ROWS_AT_ONCE), key=lambda row: row[0]):
        states = TaskStates()
        for _, our_id, display_id, state in records:
            states.add(display_id, state, uncut_by_job.get(our_id, ""))
        yield array_key, states


def _priced(tasks: QuerySet[Job], scope: Scope, key: str, as_jobs: list[Job]) -> dict[int, Amounts]:
    prices = PriceList()
    if not prices or not as_jobs:
        return {}
    key_by_job = dict(tasks.values_list("id", key))
    end = max(job.end for job in as_jobs) + 1  # so that a job of no length is inside
    lines: dict[int, Line] = defaultdict(Line)
    for entry in entries_between(Job.objects.filter(id__in=tasks.values("id")), [0, end], prices):
        if scope.covers(entry.owner.user, entry.owner.account):
            lines[key_by_job[entry.job_id]].add(entry)
    return {array_key: line.amounts for array_key, line in lines.items()}
