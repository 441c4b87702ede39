"""Decides which measurements, Slurm runs and snapshots of one raw id are the same job."""

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace

from gpustats.accounting.devices import is_address
from gpustats.accounting.measurements import HOUR, Measurement

ID_REUSED_AFTER = 14 * 24 * HOUR
EPILOG_GRACE_SECONDS = 60  # a reading outlives its job by one scrape, and the epilog takes a moment
MAX_CLOCK_SKEW_SECONDS = 20 * 60  # between Slurm and Prometheus
SNAPSHOT_SLACK = 600  # the original saw a job up to five minutes after it ended
STALE_SILENCE = 24 * HOUR  # an id that comes back after this long was not just left in a mapping file
MAYBE_REQUEUED = frozenset({"PREEMPTED", "NODE_FAIL"})  # also the likeliest ways to miss an epilog
# After these the job may run on. UNKNOWN is a run that Slurm has lost, whose end is only its last sighting.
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
        return max(self.seen_at if self.end is None else self.end, self.start or 0)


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
        spans = [(one.first, one.last) for one in self.measurements if not one.is_stale]
        spans += [(run.start or 0, run.until) for run in self.started]
        spans += [(self.snapshot.first_seen, self.snapshot.last_seen)] if self.snapshot else []
        spans = spans or [(run.submit, run.until) for run in self.runs]
        return min(span[0] for span in spans), max(span[1] for span in spans)

    @property
    def counted(self) -> list[Measurement]:
        """The measurements that the job's figures rest on."""
        since = self.snapshot.last_seen if self.snapshot else 0
        return [one for one in self.measurements if not one.is_stale and one.last > since]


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
    for one in measurements:
        one.run_id, one.is_stale = None, False
    owned, ownerless = _slurm_jobs(runs), []
    for label, chain in _chains(measurements):
        candidates = _candidates(owned, label, chain, clusters)
        if len(candidates) == 1 and (skew := _clock_skew(candidates[0], chain)):
            candidates[0].runs = [replace(run, clock_skew=skew) for run in candidates[0].runs]
        left = _share_out(chain, candidates, label) if candidates else chain
        ownerless += [Match(label, measurements=left)] if left else []
    jobs = owned + ownerless
    for snapshot in snapshots:
        _place(snapshot, jobs, hours_read)
    return jobs


def cuts(job: Match, jobs: list[Match]) -> list[tuple[Measurement, float]]:
    """A job's measurements that reach across the end or start of a run of its id, each with a moment to cut it at."""
    runs = [run for other in jobs for run in other.started if job.runs and run.cluster == job.runs[0].cluster]
    edges = [(run.samples_until, 0, EPILOG_GRACE_SECONDS) for run in runs if run.samples_until is not None]
    edges += [(run.samples_from, EPILOG_GRACE_SECONDS, 0) for run in runs[1:]]
    edges += [(job.snapshot.last_seen, 0, 0)] if job.snapshot else []
    found = []
    for one in job.measurements if edges else ():
        crossed = [
            edge for edge, lead, tail in edges if one.first < edge - lead - 1e-3 and one.last > edge + tail + 1e-3
        ]
        found += [(one, crossed[0])] if crossed else []
    return found


def _slurm_jobs(runs: list[SlurmRun]) -> list[Match]:
    jobs: list[Match] = []
    for run in sorted(runs, key=lambda run: (run.cluster, run.submit, run.start or 0)):
        if jobs and _is_next_run(jobs[-1].runs[-1], run):
            jobs[-1].runs.append(run)
        else:
            jobs.append(Match(runs=[run]))
    return jobs


def _is_next_run(earlier: SlurmRun, later: SlurmRun) -> bool:
    if earlier.cluster != later.cluster or (earlier.user and later.user and earlier.user != later.user):
        return False
    # A requeue submits the job again at once, however long it then waits.
    return earlier.state.startswith("REQUEUE") or later.submit - earlier.until <= ID_REUSED_AFTER


def _chains(measurements: list[Measurement]) -> list[tuple[str, list[Measurement]]]:
    """Measurements of one cluster with no long silence between them."""
    # A site may add the cluster label while a job runs.
    labelled = {
        (one.node, one.hour + step): one.cluster for one in measurements if one.cluster for step in (-HOUR, 0, HOUR)
    }
    adopted = {
        one.node: labelled[one.node, one.hour]
        for one in measurements
        if not one.cluster and (one.node, one.hour) in labelled
    }
    by_label: dict[str, list[Measurement]] = defaultdict(list)
    for one in sorted(measurements, key=lambda one: one.first):
        by_label[one.cluster or adopted.get(one.node, "")].append(one)
    chains: list[tuple[str, list[Measurement]]] = []
    for label, rows in sorted(by_label.items()):
        reach = float("-inf")
        for one in rows:
            if one.first - reach > ID_REUSED_AFTER:
                chains.append((label, []))
            chains[-1][1].append(one)
            reach = max(reach, one.last)
    return chains


def _candidates(jobs: list[Match], label: str, chain: list[Measurement], clusters: Clusters) -> list[Match]:
    """Returns the Slurm jobs that a chain overlaps, or else those that it misses by no more than clocks may differ."""
    in_place = [job for job in jobs if _is_same_place(job, label, chain, clusters)]
    for tolerance in (EPILOG_GRACE_SECONDS, MAX_CLOCK_SKEW_SECONDS):
        if in_time := [job for job in in_place if _is_within(tolerance, job, chain)]:
            return [job for job in in_time if job.runs[0].cluster == label] or in_time
    return []


def _is_within(seconds: float, job: Match, chain: list[Measurement]) -> bool:
    return any(_distance(run, measurement) <= seconds for run in job.started for measurement in chain)


def _clock_skew(job: Match, chain: list[Measurement]) -> float:
    """Returns how much later a job's samples come than its runs, where a clock is the likely cause; else 0."""
    first_run, last_run = job.started[0], job.started[-1]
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
    name = job.runs[0].cluster
    if job.measurements and label and job.label not in ("", label):
        return False
    if label and label == name:
        return True
    nodes = {node.lower() for run in job.runs for node in run.nodes}
    if label and name and (label in clusters.slurm or any((name, node) in clusters.nodes for node in nodes)):
        return False
    seen = {one.node.lower() for one in chain if _is_name(one.node)}
    return not nodes or not seen or not nodes.isdisjoint(seen)


def _is_name(node: str) -> bool:
    return not is_address(node) and node != "localhost"


def _strangers(chain: list[Measurement], runs: list[SlurmRun], known_nodes: set[str]) -> set[str]:
    """Nodes that had the id while every node of a run had it too, so that they are no other name for one of those."""
    unknown = [one for one in chain if one.node.lower() not in known_nodes and _is_name(one.node)]
    seen = {(one.node.lower(), one.hour) for one in chain} if unknown else set()
    return {
        one.node
        for one in unknown
        for run in runs
        if run.nodes
        and _distance(run, one) < -EPILOG_GRACE_SECONDS
        and all((node.lower(), one.hour) in seen for node in run.nodes)
    }


def _distance(run: SlurmRun, one: Measurement) -> float:
    """Seconds between the two; negative by as much as they overlap. A running job outlasts Slurm's last word."""
    end = run.samples_until or run.seen_at + ID_REUSED_AFTER
    return max(run.samples_from, one.first) - min(end, one.last)


def _share_out(chain: list[Measurement], jobs: list[Match], label: str) -> list[Measurement]:
    """Hands each measurement to a job, and returns those that belong to none."""
    runs = [(job, run, {node.lower() for node in run.nodes}) for job in jobs for run in job.started]
    runs.sort(key=lambda entry: entry[1].start or 0, reverse=True)
    known_nodes = set().union(*(nodes for _, _, nodes in runs))
    strangers = _strangers(chain, [run for _, run, _ in runs if not label or run.cluster != label], known_nodes)
    left, reach = [one for one in chain if one.node in strangers], 0.0
    for one in (one for one in chain if one.node not in strangers):
        node = one.node.lower()
        here = [(job, run) for job, run, nodes in runs if node in nodes or node not in known_nodes]
        begun = [(job, run) for job, run in here if run.samples_from - EPILOG_GRACE_SECONDS <= one.last]
        # The newest run that it overlaps; failing that, one that it only just misses.
        near = [entry for entry in begun if _distance(entry[1], one) < 0]
        near = near or [
            (job, run) for job, run in begun if one.last <= (run.samples_until or math.inf) + EPILOG_GRACE_SECONDS
        ]
        if near:
            job, one.run_id = near[0][0], near[0][1].id
        elif not begun:
            job = here[-1][0]  # an earlier run, which sacct hides without -D
        elif _may_go_on(*begun[0], is_own_node=node in known_nodes):
            job = begun[0][0]  # a later run that is not on record yet
        elif one.first - max(reach, begun[0][1].until) <= STALE_SILENCE and (
            node in known_nodes or not known_nodes.intersection(other.node.lower() for other in chain)
        ):
            job, one.is_stale = begun[0][0], True
        else:
            left.append(one)
            continue
        job.label = label or job.label
        job.measurements.append(one)
        reach = max(reach, one.last)
    return left


def _may_go_on(job: Match, run: SlurmRun, is_own_node: bool) -> bool:
    return run is job.started[-1] and run.state in REQUEUED and not (is_own_node and run.state in MAYBE_REQUEUED)


def _place(snapshot: Snapshot, jobs: list[Match], hours_read: Container[int]) -> None:
    """A snapshot stands for its job until measurements reach over all of it."""
    for job in sorted(jobs, key=lambda job: abs(job.extent[0] - snapshot.first_seen)):
        start, end = job.extent
        slack = SNAPSHOT_SLACK if job.runs else ID_REUSED_AFTER
        if job.snapshot is None and start - slack <= snapshot.last_seen and snapshot.first_seen <= end + slack:
            if not _measures_whole(job, snapshot, hours_read):
                job.snapshot = snapshot
            return
    jobs.append(Match(snapshot=snapshot))


def _measures_whole(job: Match, snapshot: Snapshot, hours_read: Container[int]) -> bool:
    measured = sorted((one.first, one.last) for one in job.measurements if one.device_seconds)
    if not measured or measured[0][0] > snapshot.first_seen + 2 * EPILOG_GRACE_SECONDS:
        return False
    if max(last for _, last in measured) < snapshot.last_seen - SNAPSHOT_SLACK:
        return False
    hours = range(
        int(snapshot.first_seen + EPILOG_GRACE_SECONDS) // HOUR * HOUR,
        int(snapshot.last_seen - EPILOG_GRACE_SECONDS),
        HOUR,
    )
    return all(hour in hours_read for hour in hours)
