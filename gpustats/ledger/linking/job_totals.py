"""Works out a job's row from all that is known of it."""

from collections import Counter

from gpustats.accounting import matching
from gpustats.accounting.devices import is_address
from gpustats.accounting.holds import Hold
from gpustats.accounting.matching import Match
from gpustats.accounting.measurements import Measurement, add, most_devices
from gpustats.ledger.models import Job
from jobs import arrays
from jobs.models import Run

QUIET_SECONDS = 600  # of captured time without a sign of life, after which a job is complete
LEAST_SNAPSHOT_GPU_SECONDS = 1e-3  # a job seen once has no duration, and would lose its means without some weight


def summarize(raw_id: str, match: Match, holds: list[Hold], last_run: Run | None, horizon: float) -> Job:
    """Returns a job's row, with no id yet. `horizon` is the latest time that has been read from Prometheus."""
    job = Job(raw_id=raw_id, display_id=raw_id, label=match.label, cluster=match.label)
    job.start, job.end = match.extent
    measurements = match.counted
    if match.snapshot:
        _add_snapshot(job, match.snapshot)
    for measurement in measurements:
        add_measurement(job, measurement)
    job.gpu_count = max(job.gpu_count, most_devices(measurements))
    _set_models(job, match, measurements, holds)
    _set_nodes(job, match, measurements)
    if last_run:
        _add_runs(job, match, last_run)
    _add_holds(job, holds)

    has_only_snapshot = not measurements and not last_run
    snapshot_says_complete = has_only_snapshot and match.snapshot and match.snapshot.is_complete
    is_quiet = job.end + QUIET_SECONDS <= horizon
    if not job.is_active or snapshot_says_complete or is_quiet:
        job.closed_at = job.end
    return job


def add_measurement(job: Job, measurement: Measurement) -> None:
    add(job, measurement, measurement.share)
    job.first_seen = min(job.first_seen or measurement.first, measurement.first)
    job.last_seen = max(job.last_seen or 0, measurement.last)
    job.end = max(job.end, measurement.last)
    job.is_shared |= measurement.share < 1
    if measurement.run_id is None:  # a run's held time comes from its hold
        job.held_seconds += measurement.seen_seconds


def set_other_accounts(job: Job, runs: list[Run]) -> None:
    job.other_accounts = _enclosed("\n", {run.account for run in runs} - {job.account})


def _add_snapshot(job: Job, snapshot: matching.Snapshot) -> None:
    job.is_snapshot = True
    job.gpu_count = snapshot.gpu_count
    job.readings = snapshot.sample_count
    job.first_seen = snapshot.first_seen
    job.last_seen = snapshot.last_seen
    duration = snapshot.last_seen - snapshot.first_seen
    gpu_seconds = max(snapshot.gpu_count * duration, LEAST_SNAPSHOT_GPU_SECONDS)
    job.gpu_seconds = gpu_seconds
    job.busy_seconds = gpu_seconds * snapshot.avg_utilization / 100
    job.memory_seconds = gpu_seconds
    job.memory_used_seconds = gpu_seconds * snapshot.avg_memory / 100
    job.min_utilization = snapshot.min_utilization
    job.max_utilization = snapshot.max_utilization
    job.max_memory = snapshot.max_memory


def _set_models(job: Job, match: Match, measurements: list[Measurement], holds: list[Hold]) -> None:
    """Sets the job's main model and its others. Measured time ranks them first, then the devices held."""
    seconds_measured: Counter[str] = Counter()
    for measurement in measurements:
        seconds_measured[measurement.model] += round(measurement.seen_seconds)
    devices_held: Counter[str] = Counter()
    for hold in holds:
        devices_held[hold.model] += round(hold.devices)
    models = sorted(
        seconds_measured.keys() | devices_held.keys(),
        key=lambda model: (-seconds_measured[model], -devices_held[model], model),
    )

    named_models = [model for model in models or _gres_types(match) if model]
    job.model = named_models[0] if named_models else ""
    other_models = set(models) - {job.model}
    if not devices_held[""]:
        other_models.discard("")  # an unknown model is listed only if a hold has it
    job.other_models = _enclosed("\n", other_models)


def _gres_types(match: Match) -> list[str]:
    """Returns the GRES types that a job asked for, its last run's first."""
    gres_types = []
    for run in reversed(match.runs):
        gres_types += [grant.kind for grant in run.grants]
    return gres_types


def _set_nodes(job: Job, match: Match, measurements: list[Measurement]) -> None:
    """Sets the nodes that Slurm gave the job, and any measured ones that are not just another name for those."""
    measured_nodes = {measurement.node for measurement in measurements}
    slurm_nodes: set[str] = set()
    for run in match.runs:
        slurm_nodes.update(run.nodes)
    if slurm_nodes:
        other_names = {node.lower() for node in slurm_nodes} | {"localhost"}
        measured_nodes = {node for node in measured_nodes if not is_address(node) and node.lower() not in other_names}
    job.nodes = _enclosed(",", slurm_nodes | measured_nodes)


def _enclosed(separator: str, names: set[str]) -> str:
    """Returns such text as ",a,b,", in which a search for ",a," matches only a whole name."""
    if not names:
        return ""
    return separator + separator.join(sorted(names)) + separator


def _add_runs(job: Job, match: Match, last_run: Run) -> None:
    job.last_run_id = last_run.id
    job.display_id = last_run.display_id
    job.cluster = match.label or last_run.cluster
    job.name = last_run.name
    job.user = last_run.user
    job.account = last_run.account
    job.partition = last_run.partition
    job.qos = last_run.qos
    job.state = last_run.state
    job.run_count = len(match.runs)
    job.array_id = arrays.array_id_of(last_run.display_id)
    if job.array_id is not None:
        job.array_cluster = last_run.cluster
        job.array_submit = int(match.runs[0].submit)
    job.is_suspended = any(run.suspended > 0 or run.state == "SUSPENDED" for run in match.runs)
    job.is_active = _is_active(job, match.runs[-1])
    if last_run.end is None:
        job.end = max(job.end, last_run.seen_at)  # it may be waiting for its next run
    if not job.gpu_count:
        runs = match.started or match.runs
        job.gpu_count = round(max(_devices_granted(run) for run in runs))


def _is_active(job: Job, last_run: matching.SlurmRun) -> bool:
    """Returns whether the last run on record goes on, or the samples show a later one."""
    if last_run.samples_until is None:
        return True
    was_seen_afterwards = (job.last_seen or 0) > last_run.samples_until + matching.EPILOG_GRACE_SECONDS
    return last_run.state in matching.REQUEUED and was_seen_afterwards


def _devices_granted(run: matching.SlurmRun) -> float:
    return sum(grant.devices for grant in run.grants)


def _add_holds(job: Job, holds: list[Hold]) -> None:
    for hold in holds:
        seconds = hold.end - hold.start
        if hold.cards is not None:
            job.allocated_seconds = (job.allocated_seconds or 0) + hold.cards * seconds
        if hold.estimate is None:  # not a snapshot's
            job.held_seconds += hold.devices * seconds
            job.has_gaps |= hold.run_id is None
