"""What a job's runs show together: its states, its use of CPUs, and when it did not hold a device."""

from typing import NamedTuple

import numpy as np

from gpustats.accounting import figures
from gpustats.accounting.timeline import Channel
from gpustats.ledger.models import Job
from gpustats.ledger.timelines import JobTimeline
from jobs import gres, hostlist
from jobs.models import Run


class Phase(NamedTuple):
    state: str
    start: float
    end: float | None = None  # None for a final state
    note: str = ""

    @property
    def seconds(self) -> float | None:
        return None if self.end is None else self.end - self.start


class Stretch(NamedTuple):
    start: float
    end: float


class CpuUse(NamedTuple):
    seconds: float | None
    efficiency_percent: float | None
    reported_runs: int  # those that the figures are of
    started_runs: int


def phases(job: Job, runs: list[Run]) -> list[Phase]:
    """Returns Slurm's states in order; without Slurm, what the samples show."""
    states = []
    for run in runs:
        states += _run_phases(run)
    if not states:
        states.append(Phase("RUNNING", job.start, job.end))
        if job.is_complete:
            states.append(Phase("ENDED", job.end))
    return states


def _run_phases(run: Run) -> list[Phase]:
    known_until = run.end or run.seen_at
    states = []
    if run.submit != run.start:  # the start stands in for a submit time that is unknown
        states.append(Phase("PENDING", run.submit, run.start or known_until))
    if run.start:
        states.append(Phase("RUNNING", run.start, known_until, note=run.nodes))
    if run.end:
        note = "" if run.exit_code in ("", "0:0") else f"exit {run.exit_code}"
        states.append(Phase(run.state, run.end, note=note))
    return states


def cpu_use(runs: list[Run]) -> CpuUse:
    """Adds up the CPU time of the runs. Slurm reports a run's only as it ends."""
    started = [run for run in runs if run.start]
    reported = [run for run in started if run.cpu_seconds and run.end]
    if not reported:
        return CpuUse(seconds=None, efficiency_percent=None, reported_runs=0, started_runs=len(started))
    used_seconds = sum(run.cpu_seconds or 0 for run in reported)
    efficiency = None
    if all(run.cpus for run in reported):
        efficiency = figures.percent(used_seconds, sum(map(_allocated_cpu_seconds, reported)))
    return CpuUse(used_seconds, efficiency, reported_runs=len(reported), started_runs=len(started))


def _allocated_cpu_seconds(run: Run) -> float:
    elapsed_seconds = (run.end or 0) - (run.start or 0) - run.suspended_seconds
    return elapsed_seconds * (run.cpus or 0)


def waits(runs: list[Run]) -> list[Stretch]:
    """Returns the times at which the job was back in the queue."""
    stretches = []
    for run in runs[1:]:
        end = run.start or run.end or run.seen_at
        if end > run.submit:
            stretches.append(Stretch(run.submit, end))
    return stretches


def runs_elsewhere(runs: list[Run], timeline: JobTimeline) -> list[list[Stretch]]:
    """Returns, for each device of the timeline, the runs that are known not to have held it."""
    times = np.array(timeline.times)
    job_nodes = {node for run in runs for node in _nodes(run)}
    elsewhere: list[list[Stretch]] = [[] for _ in timeline.devices]
    for run in runs:
        if run.start is None:
            continue
        stretch = Stretch(run.start, run.end or run.seen_at)
        is_inside = (times >= stretch.start) & (times + timeline.step * 60 <= stretch.end)
        were_seen = [series.values[Channel.SEEN][is_inside].any() for series in timeline.devices]
        granted_devices = sum(gres.gpus(run.alloc_tres, run.gres_detail).values())
        were_all_seen = 0 < granted_devices <= sum(were_seen)
        other_nodes = job_nodes - _nodes(run) if run.nodes else set()
        for index, series in enumerate(timeline.devices):
            if not were_seen[index] and (were_all_seen or series.device.node.lower() in other_nodes):
                elsewhere[index].append(stretch)
    return elsewhere


def _nodes(run: Run) -> set[str]:
    return {node.lower() for node in hostlist.expand(run.nodes)}
