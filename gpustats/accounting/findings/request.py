"""Findings about the rest of a job's request: memory, CPUs and time. Each comes with the sbatch options that fix it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpustats.accounting.durations import in_words
from gpustats.accounting.findings.kinds import Finding, Thresholds

GIB = 2**30
MEMORY_HEADROOM = 1.5  # Slurm samples memory, and so misses short peaks
CPU_HEADROOM = 2.5  # the mean hides bursts, and Slurm may count a core as two CPUs
TIME_HEADROOM = 2
FEWEST_GIB = 4
FEWEST_CPUS_PER_GPU = 2
CPUS_OF_ANY_GPU = 4  # what every GPU node is taken to have for each GPU
# A smaller saving is not worth a finding.
LEAST_SPARE_GIB = 8
LEAST_SPARE_CPUS = 4
LEAST_SPARE_SECONDS = 2 * 3600
# With fewer busy CPUs than this, the work ran where Slurm does not count it: in a container's daemon, or over ssh.
FEWEST_COUNTED_CPUS = 0.01
FEWEST_COUNTED_CPUS_OF_EACH_NODE = 0.75
# After these, the job did not do what it will do once it is fixed.
DID_NOT_WORK = frozenset({"never-used", "hardware-error"})
MAY_NEED_CPUS = frozenset({"stalls", "idle-start", "idle-end"})
MEMORY_OPTIONS = "--mem, --mem-per-cpu or --mem-per-gpu"
CPU_OPTIONS = "--cpus-per-task or --cpus-per-gpu"


@dataclass(frozen=True)
class Request:
    """What a job asked for, on each node. None is unknown, or not the user's choice."""

    nodes: int
    gpus: int | None
    cpus: float | None
    memory: float | None  # bytes
    time_limit: int | None  # seconds


@dataclass(frozen=True)
class Use:
    """The most that a job, or any task of its array, used. None is unknown."""

    seconds: float
    busy_cpus: float | None  # the mean, over all its nodes
    peak_memory: int | None  # bytes; it may be that of a single process
    held_cpus: int | None  # over all its nodes
    is_array: bool


class Change(NamedTuple):
    finding: Finding
    options: dict[str, str]  # for sbatch, by name


def excesses(
    request: Request, use: Use, codes: Collection[str], limits: Thresholds, next_gpus: int | None
) -> Iterator[Change]:
    """Yields what a job that ran to its end had no need of.

    `codes` are those of its other findings, which leave it `next_gpus` on each node.
    """
    if use.seconds < 60 * limits.shortest_minutes or not DID_NOT_WORK.isdisjoint(codes):
        return
    if memory := _excess_memory(request, use, limits):
        yield memory
    if MAY_NEED_CPUS.isdisjoint(codes) and (cpus := _excess_cpus(replace(request, gpus=next_gpus), use, limits)):
        yield cpus
    if "oversized" not in codes and (time := _excess_time(request, use, limits)):  # a smaller GPU may be slower
        yield time


def _subject(use: Use) -> str:
    return "The array's largest task" if use.is_array else "The job"


def _counted_cpus(request: Request, use: Use) -> float | None:
    """Returns the busy CPUs on each node, unless there are too few to believe that Slurm saw all the work."""
    busy = (use.busy_cpus or 0) / request.nodes
    fewest = FEWEST_COUNTED_CPUS if request.nodes == 1 else FEWEST_COUNTED_CPUS_OF_EACH_NODE
    return busy if busy >= fewest else None


def _most_memory(request: Request, use: Use) -> float | None:
    """Returns the bytes that a node may have held, if each of its processes reached the peak that Slurm reports."""
    busy_cpus = _counted_cpus(request, use)
    if not use.peak_memory or (use.busy_cpus and not busy_cpus):
        return None
    processes = busy_cpus or (use.held_cpus or 0) / request.nodes
    if not processes:
        return None
    return use.peak_memory * max(math.ceil(processes), request.gpus or 1)


def _excess_memory(request: Request, use: Use, limits: Thresholds) -> Change | None:
    most = _most_memory(request, use)
    if not most or not request.memory or 100 * most >= limits.excess_memory_percent * request.memory:
        return None
    asked_gib = request.memory / GIB
    enough_gib = max(math.ceil(most * MEMORY_HEADROOM / GIB), FEWEST_GIB)
    if asked_gib - enough_gib < LEAST_SPARE_GIB:
        return None
    peak_gib = (use.peak_memory or 0) / GIB
    message = f"{_subject(use)} peaked at {peak_gib:.1f} GiB of memory, and had {asked_gib:.0f} GiB on each node."
    advice = "Ask for less: memory that a job holds can keep the GPUs beside it from others."
    if most != use.peak_memory:
        advice += " The peak may be that of one process, so this leaves room for several."
    advice += f" Remove any other {MEMORY_OPTIONS}."
    return Change(Finding("excess-memory", message, advice, 0), {"mem": f"{enough_gib}G"})


def _excess_cpus(request: Request, use: Use, limits: Thresholds) -> Change | None:
    busy = _counted_cpus(request, use)
    if not busy or not request.cpus or not request.gpus or 100 * busy >= limits.excess_cpus_percent * request.cpus:
        return None
    per_gpu = max(math.ceil(busy * CPU_HEADROOM / request.gpus), FEWEST_CPUS_PER_GPU)
    if request.cpus - per_gpu * request.gpus < LEAST_SPARE_CPUS:
        return None
    message = f"{_subject(use)} kept {busy:.1f} CPUs busy on average, and had {request.cpus:.0f} on each node."
    advice = f"Ask for fewer, and it may start sooner. Remove any other {CPU_OPTIONS}."
    return Change(Finding("excess-cpus", message, advice, 0), {"cpus-per-gpu": str(per_gpu)})


def _excess_time(request: Request, use: Use, limits: Thresholds) -> Change | None:
    if not request.time_limit or 100 * use.seconds >= limits.excess_time_percent * request.time_limit:
        return None
    enough_hours = math.ceil(use.seconds * TIME_HEADROOM / 3600)
    if request.time_limit - 3600 * enough_hours < LEAST_SPARE_SECONDS:
        return None
    days, hours = divmod(enough_hours, 24)
    written = f"{days}-{hours:02}:00:00" if days else f"{hours:02}:00:00"
    message = f"{_subject(use)} took {in_words(use.seconds)}, and had a limit of {in_words(request.time_limit)}."
    advice = "If the next run is like this one, ask for less: Slurm starts short jobs in the gaps between others."
    return Change(Finding("excess-time", message, advice, 0), {"time": written})


def few_cpus(request: Request, busy_cpus: float, held_cpus: int, node_cpus: float, limits: Thresholds) -> Change | None:
    """Returns a change for a job that stalled, if its CPUs were full. A node is known to have `node_cpus`."""
    if not request.gpus or 100 * busy_cpus < limits.busy_cpus_percent * held_cpus:
        return None
    had_per_gpu = held_cpus / request.nodes / request.gpus
    per_gpu = int(min(max(2 * had_per_gpu, FEWEST_CPUS_PER_GPU), max(node_cpus / request.gpus, CPUS_OF_ANY_GPU)))
    message = f"While the GPUs waited, the job kept {min(busy_cpus, held_cpus):.1f} of its {held_cpus} CPUs busy."
    if per_gpu <= had_per_gpu:
        advice = "More CPUs may help, if the nodes have them. Or make the loading of data cheaper."
        return Change(Finding("few-cpus", message, advice, 0), {})
    advice = f"Ask for more, and give the loader as many workers. Remove any other {CPU_OPTIONS}."
    return Change(Finding("few-cpus", message, advice, 0), {"cpus-per-gpu": str(per_gpu)})
