"""Gives each measurement to one of the runs that it may belong to."""

import math
from typing import NamedTuple

from gpustats.accounting.matching.facts import (
    EPILOG_GRACE_SECONDS,
    MAYBE_REQUEUED,
    REQUEUED,
    Match,
    SlurmRun,
    is_name,
    seconds_between,
)
from gpustats.accounting.measurements import HOUR, Measurement

MAX_STALE_SILENCE_SECONDS = 24 * HOUR  # an id that comes back after this long was not just left in a mapping file


class _JobRun(NamedTuple):
    """A run that has started, with its job."""

    job: Match
    run: SlurmRun
    nodes: set[str]  # in lower case


class _Placement(NamedTuple):
    """Where a measurement belongs."""

    job: Match
    run_id: int | None = None
    is_stale: bool = False


def share_out(chain: list[Measurement], jobs: list[Match], label: str) -> list[Measurement]:
    """Adds each measurement to the job that it belongs to, and returns those that belong to none."""
    job_runs = _newest_first(jobs)
    slurm_nodes = {node for job_run in job_runs for node in job_run.nodes}
    # If no node is named as Slurm names them, any may be one of Slurm's under another name.
    uses_slurm_names = any(measurement.node.lower() in slurm_nodes for measurement in chain)
    runs_under_other_names = [job_run.run for job_run in job_runs if not label or job_run.run.cluster != label]
    foreign_nodes = _foreign_nodes(chain, runs_under_other_names, slurm_nodes)

    left_over = [measurement for measurement in chain if measurement.node in foreign_nodes]
    placed_until = 0.0
    for measurement in chain:
        if measurement.node in foreign_nodes:
            continue
        placement = _place(measurement, job_runs, slurm_nodes, uses_slurm_names, placed_until)
        if placement is None:
            left_over.append(measurement)
            continue
        measurement.run_id = placement.run_id
        measurement.is_stale = placement.is_stale
        placement.job.label = label or placement.job.label
        placement.job.measurements.append(measurement)
        placed_until = max(placed_until, measurement.last)
    return left_over


def _newest_first(jobs: list[Match]) -> list[_JobRun]:
    job_runs = []
    for job in jobs:
        for run in job.started:
            job_runs.append(_JobRun(job, run, {node.lower() for node in run.nodes}))
    return sorted(job_runs, key=lambda job_run: job_run.run.start or 0, reverse=True)


def _foreign_nodes(chain: list[Measurement], runs: list[SlurmRun], slurm_nodes: set[str]) -> set[str]:
    """Returns the nodes that had the same id for some other job.

    Such a node had it while every node of a run was measured too, so it is not one of those under another name.
    """
    unlisted = [
        measurement
        for measurement in chain
        if measurement.node.lower() not in slurm_nodes and is_name(measurement.node)
    ]
    if not unlisted:
        return set()

    node_hours = {(measurement.node.lower(), measurement.hour) for measurement in chain}
    foreign_nodes = set()
    for measurement in unlisted:
        for run in runs:
            overlaps = seconds_between(run, measurement) < -EPILOG_GRACE_SECONDS
            if run.nodes and overlaps and all((node.lower(), measurement.hour) in node_hours for node in run.nodes):
                foreign_nodes.add(measurement.node)
    return foreign_nodes


def _place(
    measurement: Measurement,
    job_runs: list[_JobRun],
    slurm_nodes: set[str],
    uses_slurm_names: bool,
    placed_until: float,
) -> _Placement | None:
    """Returns where a measurement belongs, or None if it is no part of these runs' jobs. They come newest first."""
    node = measurement.node.lower()
    is_slurm_node = node in slurm_nodes
    if is_slurm_node:
        job_runs = [job_run for job_run in job_runs if node in job_run.nodes]

    begun = [job_run for job_run in job_runs if job_run.run.samples_from - EPILOG_GRACE_SECONDS <= measurement.last]
    if not begun:
        earliest = job_runs[-1]
        return _Placement(earliest.job)  # an earlier run, which sacct hides without -D
    if during := _run_during(measurement, begun):
        return _Placement(during.job, run_id=during.run.id)

    # The measurement comes after the end of every run.
    previous = begun[0]
    if _may_go_on(previous.job, previous.run, is_slurm_node):
        return _Placement(previous.job)  # a later run that is not on record yet
    silence = measurement.first - max(placed_until, previous.run.until)
    may_be_its_node = is_slurm_node or not uses_slurm_names
    if silence <= MAX_STALE_SILENCE_SECONDS and may_be_its_node:
        return _Placement(previous.job, is_stale=True)  # the mapping file kept the id
    return None


def _run_during(measurement: Measurement, job_runs: list[_JobRun]) -> _JobRun | None:
    """Returns the first of the runs that a measurement overlaps, or else the first that it only just misses."""
    for job_run in job_runs:
        if seconds_between(job_run.run, measurement) < 0:
            return job_run
    for job_run in job_runs:
        if measurement.last <= (job_run.run.samples_until or math.inf) + EPILOG_GRACE_SECONDS:
            return job_run
    return None


def _may_go_on(job: Match, run: SlurmRun, is_slurm_node: bool) -> bool:
    """Returns whether samples after a run's end may be from a further run of its job."""
    if run is not job.started[-1]:
        return False
    if is_slurm_node and run.state in MAYBE_REQUEUED:
        return False  # on the same node, a missed epilog is likelier
    return run.state in REQUEUED
