"""Works out a job's row from all that is known of it."""

from collections import Counter

from gpustats.accounting import matching
from gpustats.accounting.devices import is_address
from gpustats.accounting.holds import Hold
from gpustats.accounting.measurements import Measurement, add, most_devices
from gpustats.ledger.models import Job
from jobs.models import Run

QUIET_SECONDS = 600  # seconds of captured time without a sign of life, after which a job is complete


def summarize(raw_id: str, match: matching.Match, holds: list[Hold], last_run: Run | None, horizon: float) -> Job:
    job = Job(raw_id=raw_id, display_id=raw_id, label=match.label, cluster=match.label)
    job.start, job.end = match.extent
    counted = match.counted
    if match.snapshot:
        _add_snapshot(job, match.snapshot)
    for one in counted:
        add_measurement(job, one)
    job.gpu_count = max(job.gpu_count, most_devices(counted))
    nodes = {one.node for one in counted}
    _add_models(job, match, holds)

    if last_run:
        _add_slurm(job, match, last_run)
        if given := {node for run in match.runs for node in run.nodes}:
            named = {"localhost", *(node.lower() for node in given)}
            nodes = given | {node for node in nodes if not is_address(node) and node.lower() not in named}
    job.nodes = ",".join(["", *sorted(nodes), ""]) if nodes else ""
    job.held_seconds += sum(hold.devices * (hold.end - hold.start) for hold in holds if hold.estimate is None)
    if allocations := [hold.cards * (hold.end - hold.start) for hold in holds if hold.cards is not None]:
        job.allocated_seconds = sum(allocations)
    job.has_gaps = any(hold.run_id is None and hold.estimate is None for hold in holds)
    said_complete = match.snapshot and match.snapshot.is_complete and not counted and not last_run
    if not job.is_active or said_complete or job.end + QUIET_SECONDS <= horizon:
        job.closed_at = job.end
    return job


def add_measurement(job: Job, one: Measurement) -> None:
    add(job, one, one.share)
    job.first_seen = min(job.first_seen or one.first, one.first)
    job.last_seen = max(job.last_seen or 0, one.last)
    job.end = max(job.end, one.last)
    job.is_shared |= one.share < 1
    if one.run_id is None:
        job.held_seconds += one.seen_seconds


def _add_models(job: Job, match: matching.Match, holds: list[Hold]) -> None:
    """Sets the job's main model, by what was measured where anything was, and its others."""
    measured: Counter[str] = Counter()
    for measurement in match.counted:
        measured[measurement.model] += round(measurement.seen_seconds)
    held: Counter[str] = Counter()
    for hold in holds:
        held[hold.model] += round(hold.devices)
    asked_for = [grant.kind for run in reversed(match.runs) for grant in run.grants]
    names = [*sorted(measured.keys() | held.keys(), key=lambda name: (-measured[name], -held[name], name))]
    job.model = next(filter(None, names or asked_for), "")
    if others := sorted(name for name in names if name != job.model and (name or held[name])):
        job.other_models = "\n".join(["", *others, ""])


def _add_snapshot(job: Job, snapshot: matching.Snapshot) -> None:
    # A job seen once has no duration, and would lose its means without some weight.
    seconds = max(snapshot.gpu_count * (snapshot.last_seen - snapshot.first_seen), 1e-3)
    job.is_snapshot, job.gpu_count, job.readings = True, snapshot.gpu_count, snapshot.sample_count
    job.first_seen, job.last_seen = snapshot.first_seen, snapshot.last_seen
    job.gpu_seconds = job.memory_seconds = seconds
    job.busy_seconds = seconds * snapshot.avg_utilization / 100
    job.memory_used_seconds = seconds * snapshot.avg_memory / 100
    job.min_utilization, job.max_utilization = snapshot.min_utilization, snapshot.max_utilization
    job.max_memory = snapshot.max_memory


def _add_slurm(job: Job, match: matching.Match, run: Run) -> None:
    job.last_run_id, job.display_id, job.cluster = run.id, run.display_id, match.label or run.cluster
    job.name, job.user, job.account, job.partition = run.name, run.user, run.account, run.partition
    job.qos, job.state, job.run_count = run.qos, run.state, len(match.runs)
    job.is_suspended = any(one.suspended > 0 or one.state == "SUSPENDED" for one in match.runs)
    samples_until = match.runs[-1].samples_until
    job.is_active = samples_until is None or (
        run.state in matching.REQUEUED and (job.last_seen or 0) > samples_until + matching.EPILOG_GRACE_SECONDS
    )
    if run.end is None:
        job.end = max(job.end, run.seen_at)  # it may be waiting for its next run
    granted = (sum(grant.devices for grant in one.grants) for one in match.started or match.runs)
    job.gpu_count = job.gpu_count or round(max(granted))
