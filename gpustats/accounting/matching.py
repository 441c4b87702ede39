"""Decides which measurements, Slurm runs and snapshots of one raw id are the same job."""

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpustats.accounting.devices import is_address
from gpustats.accounting.measurements import HOUR, Measurement

ID_REUSED_AFTER = 14 * 24 * HOUR
EPILOG_GRACE_SECONDS = 60  # a reading outlives its job by one scrape, and the epilog takes a moment
MAX_CLOCK_SKEW_SECONDS = 20 * 60  # between Slurm and Prometheus
SNAPSHOT_SLACK_SECONDS = 600  # the original saw a job up to five minutes after it ended
MAX_STALE_SILENCE_SECONDS = 24 * HOUR  # an id that comes back after this long was not just left in a mapping file
ROUNDING_SECONDS = 1e-3  # times are whole milliseconds, held as floats
MAYBE_REQUEUED = frozenset({"PREEMPTED", "NODE_FAIL"})  # also the likeliest ways to miss an epilog
# After these the job may run on. UNKNOWN is a run that Slurm has lost, whose end is only when it was last seen.
REQUEUED = MAYBE_REQUEUED | {"UNKNOWN", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESIZING"}


@dataclass(frozen=True)
class Grant:
    """GPUs of one GRES type that Slurm gave a run."""

    kind: str
    devices: float
    cards: float | None  # None if the site has not said how much of a card one is


@dataclass(frozen=True)
class SlurmRun:
    id: int
    cluster: str
    user: str
    state: str
    submit: float
    start: float | None
    end: float | None
    seen_at: float  # Slurm's last word of it
    suspended: float
    nodes: list[str]
    grants: list[Grant]  # asked for, if it has not started
    clock_skew: float = 0  # seconds by which its samples come later than Slurm says

    @property
    def samples_from(self) -> float:
        """The earliest that its samples can start."""
        return (self.start or 0) + min(self.clock_skew, 0)

    @property
    def samples_until(self) -> float | None:
        """The latest that its samples can end; None while it runs."""
        return None if self.end is None else self.end + max(self.clock_skew, 0)

    @property
    def until(self) -> float:
        """Its end or, while it has none, Slurm's last word of it."""
        end = self.seen_at if self.end is None else self.end
        return max(end, self.start or 0)


@dataclass(frozen=True)
class Snapshot:
    """A row that the original dashboard wrote."""

    first_seen: float
    last_seen: float
    is_complete: bool
    gpu_count: int
    sample_count: int
    avg_utilization: float
    min_utilization: float
    max_utilization: float
    avg_memory: float
    max_memory: float


@dataclass
class Match:
    """All that is known of one job."""

    label: str = ""
    runs: list[SlurmRun] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    snapshot: Snapshot | None = None

    @property
    def started(self) -> list[SlurmRun]:
        return [run for run in self.runs if run.start is not None]

    @property
    def extent(self) -> tuple[float, float]:
        """The job's start and end, by all that is known."""
        current = [measurement for measurement in self.measurements if not measurement.is_stale]
        periods = [(measurement.first, measurement.last) for measurement in current]
        periods += [(run.start or 0, run.until) for run in self.started]
        if self.snapshot:
            periods.append((self.snapshot.first_seen, self.snapshot.last_seen))
        if not periods:  # it never started
            periods = [(run.submit, run.until) for run in self.runs]
        return min(start for start, _ in periods), max(end for _, end in periods)

    @property
    def counted(self) -> list[Measurement]:
        """The measurements that the job's figures rest on."""
        since = self.snapshot.last_seen if self.snapshot else 0
        return [
            measurement for measurement in self.measurements if not measurement.is_stale and measurement.last > since
        ]


@dataclass(frozen=True)
class Clusters:
    """The names known on each side, which tell clusters apart where they use the same node names."""

    nodes: frozenset[tuple[str, str]]  # cluster label, name in lower case
    slurm: frozenset[str]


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
        candidates = _candidates(slurm_jobs, label, chain, clusters)
        if len(candidates) == 1:
            _allow_for_clock_skew(candidates[0], chain)
        left_over = _share_out(chain, candidates, label) if candidates else chain
        if left_over:
            ownerless_jobs.append(Match(label, measurements=left_over))

    jobs = slurm_jobs + ownerless_jobs
    for snapshot in snapshots:
        _place_snapshot(snapshot, jobs, hours_read)
    return jobs


class _Boundary(NamedTuple):
    """A moment at which to cut the measurements that reach far enough to both sides of it."""

    moment: float
    grace_before: float = 0  # seconds
    grace_after: float = 0

    def is_crossed_by(self, measurement: Measurement) -> bool:
        starts_before = measurement.first < self.moment - self.grace_before - ROUNDING_SECONDS
        return starts_before and measurement.last > self.moment + self.grace_after + ROUNDING_SECONDS


def cuts(job: Match, jobs: list[Match]) -> list[tuple[Measurement, float]]:
    """Returns a job's measurements that reach across the end or start of a run, each with the moment to cut it at.

    `jobs` are all those with the same raw id.
    """
    boundaries = _boundaries(job, jobs)
    to_cut = []
    for measurement in job.measurements:
        for boundary in boundaries:
            if boundary.is_crossed_by(measurement):
                to_cut.append((measurement, boundary.moment))
                break
    return to_cut


def _boundaries(job: Match, jobs: list[Match]) -> list[_Boundary]:
    runs = []
    if job.runs:
        for other in jobs:
            runs += [run for run in other.started if run.cluster == job.runs[0].cluster]

    boundaries = []
    for run in runs:
        if run.samples_until is not None:
            boundaries.append(_Boundary(run.samples_until, grace_after=EPILOG_GRACE_SECONDS))
    for run in runs[1:]:
        boundaries.append(_Boundary(run.samples_from, grace_before=EPILOG_GRACE_SECONDS))
    if job.snapshot:
        boundaries.append(_Boundary(job.snapshot.last_seen))
    return boundaries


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


def _candidates(jobs: list[Match], label: str, chain: list[Measurement], clusters: Clusters) -> list[Match]:
    """Returns the Slurm jobs that a chain overlaps, or else those that it misses by no more than clocks may differ."""
    in_place = [job for job in jobs if _is_same_place(job, label, chain, clusters)]
    for tolerance in (EPILOG_GRACE_SECONDS, MAX_CLOCK_SKEW_SECONDS):
        in_time = [job for job in in_place if _is_within(tolerance, job, chain)]
        if in_time:
            named_like_label = [job for job in in_time if job.runs[0].cluster == label]
            return named_like_label or in_time
    return []


def _is_within(seconds: float, job: Match, chain: list[Measurement]) -> bool:
    return any(_distance(run, measurement) <= seconds for run in job.started for measurement in chain)


def _allow_for_clock_skew(job: Match, chain: list[Measurement]) -> None:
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

    measured_nodes = {measurement.node.lower() for measurement in chain if _is_name(measurement.node)}
    if not job_nodes or not measured_nodes:
        return True  # nothing speaks against it
    return not job_nodes.isdisjoint(measured_nodes)


def _is_name(node: str) -> bool:
    return not is_address(node) and node != "localhost"


def _distance(run: SlurmRun, measurement: Measurement) -> float:
    """Returns the seconds between the two, which is negative by as much as they overlap."""
    end = run.samples_until or run.seen_at + ID_REUSED_AFTER  # a running job outlasts Slurm's last word
    return max(run.samples_from, measurement.first) - min(end, measurement.last)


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


def _share_out(chain: list[Measurement], jobs: list[Match], label: str) -> list[Measurement]:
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
        if measurement.node.lower() not in slurm_nodes and _is_name(measurement.node)
    ]
    if not unlisted:
        return set()

    node_hours = {(measurement.node.lower(), measurement.hour) for measurement in chain}
    foreign_nodes = set()
    for measurement in unlisted:
        for run in runs:
            overlaps = _distance(run, measurement) < -EPILOG_GRACE_SECONDS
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
        if _distance(job_run.run, measurement) < 0:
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


def _place_snapshot(snapshot: Snapshot, jobs: list[Match], hours_read: Container[int]) -> None:
    """Gives a snapshot to the nearest job, or makes a job of it. It is dropped once measurements cover all of it."""

    def distance(job: Match) -> float:
        start, _ = job.extent
        return abs(start - snapshot.first_seen)

    for job in sorted(jobs, key=distance):
        start, end = job.extent
        slack = SNAPSHOT_SLACK_SECONDS if job.runs else ID_REUSED_AFTER
        is_near = start - slack <= snapshot.last_seen and snapshot.first_seen <= end + slack
        if job.snapshot is None and is_near:
            if not _measures_whole(job, snapshot, hours_read):
                job.snapshot = snapshot
            return
    jobs.append(Match(snapshot=snapshot))


def _measures_whole(job: Match, snapshot: Snapshot, hours_read: Container[int]) -> bool:
    """Returns whether valid readings reach both ends of a snapshot, and every hour between has been read."""
    valid = [measurement for measurement in job.measurements if measurement.device_seconds]
    if not valid:
        return False
    if min(measurement.first for measurement in valid) > snapshot.first_seen + 2 * EPILOG_GRACE_SECONDS:
        return False
    if max(measurement.last for measurement in valid) < snapshot.last_seen - SNAPSHOT_SLACK_SECONDS:
        return False
    first_hour = int(snapshot.first_seen + EPILOG_GRACE_SECONDS) // HOUR * HOUR
    end = int(snapshot.last_seen - EPILOG_GRACE_SECONDS)
    return all(hour in hours_read for hour in range(first_hour, end, HOUR))
