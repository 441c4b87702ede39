"""The time that a job held GPUs, measured or not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from gpustats.accounting import model_choice
from gpustats.accounting.matching import ROUNDING_SECONDS, Grant, Match, SlurmRun
from gpustats.accounting.measurements import Measurement, most_devices

# Takes Slurm's name for a cluster, a node and a moment, and returns the GPU models that the node held then.
NodeHistory = Callable[[str, str, float], list[str]]


class Hold(NamedTuple):
    """A Slurm run's allocation, a gap in a job that Slurm has not reported, or a snapshot's estimate."""

    start: float
    end: float
    nodes: str  # comma-separated
    model: str  # "" if unknown
    devices: float
    run_id: int | None = None
    kind: str = ""  # the GRES type
    cards: float | None = None  # allocated, with any suspension spread evenly
    estimate: float | None = None  # a snapshot's mean utilization
    is_inferred: bool = False  # nothing was measured, so the model comes from the GRES type or the nodes


class Gap(NamedTuple):
    """A time between two readings of a device with a job, in which it was not seen with that job."""

    cluster: str
    node: str
    model: str
    device: str
    start: float
    end: float


class Part(NamedTuple):
    """The part of a grant that is on one GPU model."""

    model: str
    nodes: list[str]
    fraction: float
    is_inferred: bool = False


def of_runs(job: Match, node_history: NodeHistory) -> Iterator[Hold]:
    """Yields a hold for each GRES type and model of each run that has started."""
    for run, following in zip(job.runs, [*job.runs[1:], None], strict=False):
        if run.start is None:
            continue
        end = run.until
        if run.end is None and following:  # requeued, and the end of this run never reached us
            end = max(run.start, following.submit)
        measured = [measurement for measurement in job.measurements if measurement.run_id == run.id]
        yield from _of_run(run, run.start, end, measured, node_history)


def _of_run(
    run: SlurmRun, start: float, end: float, measured: list[Measurement], node_history: NodeHistory
) -> Iterator[Hold]:
    not_suspended = 1.0  # as a fraction of the run
    if end > start:
        not_suspended = max(1 - run.suspended / (end - start), 0)
    for grant in run.grants or _grants_from_measurements(measured):
        parts = _measured_parts(run, grant, measured) or _inferred_parts(run, grant, node_history)
        for part in parts:
            yield Hold(
                start=start,
                end=end,
                nodes=",".join(part.nodes),
                model=part.model,
                devices=grant.devices * part.fraction,
                run_id=run.id,
                kind=grant.kind,
                cards=None if grant.cards is None else grant.cards * part.fraction * not_suspended,
                is_inferred=part.is_inferred,
            )


def _measured_parts(run: SlurmRun, grant: Grant, measured: list[Measurement]) -> list[Part]:
    """Divides a grant among the models that were measured of it, by their number of devices."""
    devices: dict[str, set[tuple[str, str]]] = defaultdict(set)  # node and device name, by model
    for measurement in measured:
        devices[measurement.model].update((measurement.node, name) for name, _, _ in measurement.stretches())
    models = _models_of_grant(run, grant, sorted(devices))
    device_count = sum(len(devices[model]) for model in models)

    parts = []
    for model in models:
        nodes = sorted({node for node, _ in devices[model]})
        if len(devices) == 1:  # then its unmeasured nodes are taken to have this model too
            nodes = run.nodes or nodes
        fraction = len(devices[model]) / device_count
        parts.append(Part(model or grant.kind, nodes, fraction))  # an old exporter names no model
    return parts


def _models_of_grant(run: SlurmRun, grant: Grant, measured_models: list[str]) -> list[str]:
    """Returns the models that a grant's GRES type names, or else those that none of the run's other types names."""
    named = [model for model in measured_models if model_choice.type_fits(grant.kind, model)]
    if named:
        return named
    other_types = [other.kind for other in run.grants if other is not grant]
    unclaimed = []
    for model in measured_models:
        if not any(model_choice.type_fits(gres_type, model) for gres_type in other_types):
            unclaimed.append(model)
    return unclaimed


def _inferred_parts(run: SlurmRun, grant: Grant, node_history: NodeHistory) -> list[Part]:
    """Divides an unmeasured grant evenly among the run's nodes, each with its model at the time."""
    nodes = run.nodes or [""]
    nodes_by_model = defaultdict(list)
    for node in nodes:
        node_models = node_history(run.cluster, node, run.start or 0)
        nodes_by_model[model_choice.for_unmeasured(grant.kind, node_models)].append(node)
    return [
        Part(model, model_nodes, fraction=len(model_nodes) / len(nodes), is_inferred=True)
        for model, model_nodes in nodes_by_model.items()
    ]


def _grants_from_measurements(measured: list[Measurement]) -> list[Grant]:
    """Returns a grant of the devices that were measured, for sites whose Slurm records no GPUs."""
    if not measured:
        return []
    devices = most_devices(measured)
    device_seconds = sum(measurement.device_seconds for measurement in measured)
    gpu_seconds = sum(measurement.gpu_seconds * measurement.share for measurement in measured)
    cards_per_device = gpu_seconds / device_seconds if device_seconds else 1
    return [Grant(kind="", devices=devices, cards=round(devices * cards_per_device, 6))]


def gaps(measurements: Iterable[Measurement]) -> list[Gap]:
    """Returns the times between a device's first and last reading at which it was not seen with the job."""
    spans = []  # in milliseconds since the epoch, so that spans which touch are exactly equal
    for measurement in measurements:
        hour_ms = measurement.hour * 1000
        for start, end, devices in measurement.spans:
            spans.append((hour_ms + start, hour_ms + end, devices, measurement))
    spans.sort(key=itemgetter(0))  # by start

    seen_until: dict[tuple[str, str], int] = {}  # by node and device
    missing = []
    for start, end, devices, measurement in spans:
        node = measurement.node
        for device in devices:
            last_seen = seen_until.get((node, device), start)
            if last_seen < start:
                missing.append(
                    Gap(measurement.cluster, node, measurement.model, device, last_seen / 1000, start / 1000)
                )
            seen_until[node, device] = max(last_seen, end)
    return missing


def of_gaps(missing: list[Gap], neighbours: dict[tuple[str, str], list[Measurement]]) -> list[Hold]:
    """Returns the gaps as holds, less any time at which the device was seen without the job.

    `neighbours` has the measurements of each cluster and node.
    """
    device_counts: dict[tuple[float, float, str, str], int] = defaultdict(int)
    for gap in missing:
        for start, end in _unseen_parts(gap, neighbours[gap.cluster, gap.node]):
            device_counts[start, end, gap.node, gap.model] += 1
    return [Hold(start, end, node, model, devices) for (start, end, node, model), devices in device_counts.items()]


def _unseen_parts(gap: Gap, node_measurements: list[Measurement]) -> Iterator[tuple[float, float]]:
    """Yields the start and end of each part of a gap in which its device was not seen at all."""
    seen = []
    for measurement in node_measurements:
        if measurement.first < gap.end and measurement.last > gap.start:
            seen += [(start, end) for device, start, end in measurement.stretches() if device == gap.device]

    unseen_from = gap.start
    for start, end in sorted(seen):
        unseen_until = min(start, gap.end)
        if unseen_until - unseen_from > ROUNDING_SECONDS:
            yield unseen_from, unseen_until
        unseen_from = max(unseen_from, end)
    if gap.end - unseen_from > ROUNDING_SECONDS:
        yield unseen_from, gap.end


def of_snapshot(job: Match) -> list[Hold]:
    snapshot = job.snapshot
    if snapshot is None:
        return []
    start = snapshot.first_seen
    end = max(snapshot.last_seen, start + ROUNDING_SECONDS)
    return [Hold(start, end, nodes="", model="", devices=snapshot.gpu_count, estimate=snapshot.avg_utilization)]
