"""Finds the Slurm jobs that some measurements may belong to, by time and place."""

from dataclasses import replace

from gpustats.accounting.matching.facts import EPILOG_GRACE_SECONDS, Clusters, Match, is_name, seconds_between
from gpustats.accounting.measurements import Measurement

MAX_CLOCK_SKEW_SECONDS = 20 * 60  # between Slurm and Prometheus


def find_candidates(jobs: list[Match], label: str, chain: list[Measurement], clusters: Clusters) -> list[Match]:
    """Returns the Slurm jobs that a chain overlaps, or else those that it misses by no more than clocks may differ."""
    in_place = [job for job in jobs if _is_same_place(job, label, chain, clusters)]
    for tolerance in (EPILOG_GRACE_SECONDS, MAX_CLOCK_SKEW_SECONDS):
        in_time = [job for job in in_place if _is_within(tolerance, job, chain)]
        if in_time:
            named_like_label = [job for job in in_time if job.runs[0].cluster == label]
            return named_like_label or in_time
    return []


def _is_within(seconds: float, job: Match, chain: list[Measurement]) -> bool:
    return any(seconds_between(run, measurement) <= seconds for run in job.started for measurement in chain)


def allow_for_clock_skew(job: Match, chain: list[Measurement]) -> None:
    if skew := _clock_skew(job, chain):
        job.runs = [replace(run, clock_skew=skew) for run in job.runs]


def _clock_skew(job: Match, chain: list[Measurement]) -> float:
    """Returns how much later a job's samples come than its runs, where a clock is the likely cause; else 0."""
    first_run = job.started[0]
    last_run = job.started[-1]
    skew = min(measurement.first for measurement in chain) - (first_run.start or 0)
    if not EPILOG_GRACE_SECONDS < abs(skew) <= MAX_CLOCK_SKEW_SECONDS:
        return 0
    if skew < 0:
        return skew
    # A late start alone may be an exporter's outage, and a late end alone a stale mapping file.
    if last_run.end is None:
        return 0
    skew_at_end = max(measurement.last for measurement in chain) - last_run.end
    return skew if abs(skew_at_end - skew) <= EPILOG_GRACE_SECONDS else 0


def _is_same_place(job: Match, label: str, chain: list[Measurement], clusters: Clusters) -> bool:
    """Returns whether a chain can have been measured on a Slurm job's cluster and nodes."""
    cluster = job.runs[0].cluster
    if job.measurements and label and job.label not in ("", label):
        return False  # it already has another label's measurements
    if label and label == cluster:
        return True

    job_nodes = {node.lower() for run in job.runs for node in run.nodes}
    if label and cluster:
        if label in clusters.slurm:
            return False  # the label names another of Slurm's clusters
        if any((cluster, node) in clusters.nodes for node in job_nodes):
            return False  # the job's nodes report under their own cluster's name

    measured_nodes = {measurement.node.lower() for measurement in chain if is_name(measurement.node)}
    if not job_nodes or not measured_nodes:
        return True  # nothing speaks against it
    return not job_nodes.isdisjoint(measured_nodes)
