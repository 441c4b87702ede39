"""Groups what is known of one raw id into jobs."""

import math
from collections import defaultdict
from collections.abc import Container

from gpustats.accounting.matching.candidates import allow_for_clock_skew, find_candidates
from gpustats.accounting.matching.facts import (
    ID_REUSED_AFTER,
    Clusters,
    Match,
    SlurmRun,
    Snapshot,
)
from gpustats.accounting.matching.placing import share_out
from gpustats.accounting.matching.snapshots import place_snapshot
from gpustats.accounting.measurements import HOUR, Measurement


def match(
    measurements: list[Measurement],
    runs: list[SlurmRun],
    snapshots: list[Snapshot],
    clusters: Clusters,
    hours_read: Container[int],
) -> list[Match]:
    """Groups what is known of one raw id into jobs, and sets each measurement's run and staleness."""
    for measurement in measurements:
        measurement.run_id = None
        measurement.is_stale = False

    slurm_jobs = _slurm_jobs(runs)
    ownerless_jobs = []
    for label, chain in _chains(measurements):
        candidates = find_candidates(slurm_jobs, label, chain, clusters)
        if len(candidates) == 1:
            allow_for_clock_skew(candidates[0], chain)
        left_over = share_out(chain, candidates, label) if candidates else chain
        if left_over:
            ownerless_jobs.append(Match(label, measurements=left_over))

    jobs = slurm_jobs + ownerless_jobs
    for snapshot in snapshots:
        place_snapshot(snapshot, jobs, hours_read)
    return jobs


def _slurm_jobs(runs: list[SlurmRun]) -> list[Match]:
    """Groups runs into jobs. A requeued job has several runs, and a reused id several jobs."""
    jobs: list[Match] = []
    for run in sorted(runs, key=lambda run: (run.cluster, run.submit, run.start or 0)):
        if jobs and _is_next_run(jobs[-1].runs[-1], run):
            jobs[-1].runs.append(run)
        else:
            jobs.append(Match(runs=[run]))
    return jobs


def _is_next_run(earlier: SlurmRun, later: SlurmRun) -> bool:
    if earlier.cluster != later.cluster:
        return False
    if earlier.user and later.user and earlier.user != later.user:
        return False
    # A requeue submits the job again at once, however long it then waits.
    return earlier.state.startswith("REQUEUE") or later.submit - earlier.until <= ID_REUSED_AFTER


def _chains(measurements: list[Measurement]) -> list[tuple[str, list[Measurement]]]:
    """Groups measurements into chains, each with its cluster label. A chain has no long silence in it."""
    adopted_labels = _adopted_labels(measurements)
    by_label: dict[str, list[Measurement]] = defaultdict(list)
    for measurement in sorted(measurements, key=lambda measurement: measurement.first):
        label = measurement.cluster or adopted_labels.get(measurement.node, "")
        by_label[label].append(measurement)

    chains = []
    for label in sorted(by_label):
        last_seen = -math.inf
        for measurement in by_label[label]:
            if measurement.first - last_seen > ID_REUSED_AFTER:
                chain: list[Measurement] = []
                chains.append((label, chain))
            chain.append(measurement)
            last_seen = max(last_seen, measurement.last)
    return chains


def _adopted_labels(measurements: list[Measurement]) -> dict[str, str]:
    """Returns a cluster label for each node that had none, but had one within an hour of that.

    A site may add the label while a job runs.
    """
    label_at = {}
    for measurement in measurements:
        if measurement.cluster:
            for hour in (measurement.hour - HOUR, measurement.hour, measurement.hour + HOUR):
                label_at[measurement.node, hour] = measurement.cluster

    label_by_node = {}
    for measurement in measurements:
        if not measurement.cluster and (measurement.node, measurement.hour) in label_at:
            label_by_node[measurement.node] = label_at[measurement.node, measurement.hour]
    return label_by_node
