"""Reads what a job asked of Slurm, and what it used. For a task of an array, that is the most of any task."""

import math
import re
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count, F, Max, Q, QuerySet, Value
from django.db.models.functions import Coalesce, NullIf

from gpustats.accounting.findings.request import Request, Use
from gpustats.ledger import arrays
from gpustats.ledger.models import Finding, Job
from jobs import gres, hostlist, values
from jobs.array_tasks import UNFINISHED
from jobs.models import Run

MOST_THREADS_PER_CORE = 2  # a job that holds more than this many times the CPUs it asked for was given whole nodes
LEAST_COMPLETED_PART = 0.9  # of an array's tasks; the others may have stopped before their peak
WHOLE_NODES = re.compile(r"\s--exclusive(?!=(?:user|mcs))")
ALL_MEMORY = re.compile(r"\s--mem[= ]0[KMGT]?(?:\s|$)")
COMPLETED = Q(state="COMPLETED", is_suspended=False)
# One such task shows that the others' use is not all that the request is for.
MAY_NEED_MORE = (
    Q(state__in=[*UNFINISHED, "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"]) | Q(run_count__gt=1) | arrays.IS_RANGE
)


class GpuNeeds(NamedTuple):
    """The `needed_` fields of a finding."""

    nodes: int | None
    gpus: int | None
    gib: float | None
    use: float | None


def request_of(run: Run) -> Request:
    """Returns what a run that has started asked for."""
    held = values.tres(run.alloc_tres)
    asked = values.tres(run.req_tres) or held
    nodes = held.get("node") or len(hostlist.expand(run.nodes)) or 1
    counts = gres.gpus(run.alloc_tres, run.gres_detail)
    is_plain = len(counts) == 1 and not any(map(gres.is_shared, counts))
    gpus = math.ceil(sum(counts.values()) / nodes) if is_plain else None

    cpus = asked.get("cpu")
    memory = asked.get("mem") if run.req_tres else run.requested_memory
    # --cpus-per-gpu and DefCpuPerGPU look like this too, in some releases.
    has_more_than_asked = held.get("cpu", 0) > MOST_THREADS_PER_CORE * (cpus or 0)
    if has_more_than_asked or WHOLE_NODES.search(run.submit_line):
        cpus = memory = None
    if ALL_MEMORY.search(run.submit_line):
        memory = None
    return Request(nodes, gpus, cpus and cpus / nodes, memory and memory / nodes, run.time_limit)


def tasks_to_suit(job: Job) -> QuerySet[Job]:
    """Returns the jobs that one script asks for: the job itself, or all of its array that its account pays for."""
    if job.array_id is None:
        return Job.objects.filter(id=job.id)
    return arrays.tasks_beside(job, Job.objects.filter(account=job.account))


def use_of(job: Job, run: Run) -> Use | None:
    """Returns the most that was used, or None unless the job, or nearly all its array, ran to the end in one go."""
    seconds = F("last_run__end") - F("last_run__start")
    shortest_seconds = 60 * settings.FINDING_THRESHOLDS.shortest_minutes
    counts_in_use = COMPLETED & Q(last_run__end__gte=F("last_run__start") + shortest_seconds)
    sums = tasks_to_suit(job).aggregate(
        tasks=Count("*"),
        completed=Count("id", filter=COMPLETED),
        may_need_more=Count("id", filter=MAY_NEED_MORE),
        requests=Count("last_run__req_tres", distinct=True),
        time_limits=Count(Coalesce("last_run__time_limit", Value(0)), distinct=True),
        seconds=Max(seconds),
        busy_cpus=Max(F("last_run__cpu_seconds") / NullIf(seconds, Value(0))),
        peak_memory=Max("last_run__peak_memory"),
        without_cpus=Count("id", filter=counts_in_use & ~Q(last_run__cpu_seconds__gt=0)),
        without_memory=Count("id", filter=counts_in_use & ~Q(last_run__peak_memory__gt=0)),
    )
    have_one_request = sums["requests"] == sums["time_limits"] == 1
    if sums["may_need_more"] or not have_one_request or sums["completed"] < LEAST_COMPLETED_PART * sums["tasks"]:
        return None
    return Use(
        seconds=sums["seconds"] or 0,
        busy_cpus=None if sums["without_cpus"] else sums["busy_cpus"],
        peak_memory=None if sums["without_memory"] else sums["peak_memory"],
        held_cpus=run.cpus,
        is_array=job.array_id is not None,
    )


def gpu_needs_of_array(task: Job) -> dict[str, GpuNeeds | None]:
    """Returns the most that any task needs, for each finding in the array. None unless every task has the finding."""
    tasks = tasks_to_suit(task)
    task_count = tasks.count()  # a task that waits has no finding, and may need more
    largest = {name: Max(f"needed_{name}") for name in GpuNeeds._fields}
    knowing = Count("id", filter=Q(needed_gpus__isnull=False) | Q(needed_gib__isnull=False))
    by_code = Finding.objects.filter(job__in=tasks).values_list("code").annotate(knowing=knowing, **largest)
    return {code: GpuNeeds(*needs) if count == task_count else None for code, count, *needs in by_code}
