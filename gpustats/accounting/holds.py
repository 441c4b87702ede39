"""The time that a job held GPUs, measured or not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpustats.accounting import model_choice
from gpustats.accounting.matching import Grant, Match, SlurmRun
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
    for run, following in zip(job.runs, [*job.runs[1:], None], strict=False):
        if run.start is None:
            continue
        end = run.until
        if run.end is None and following:  # requeued, and the end of this run never reached us
            end = max(run.start, following.submit)
        measured = [one for one in job.measurements if one.run_id == run.id]
        yield from _of_run(run, run.start, end, measured, node_history)


def _of_run(
    run: SlurmRun, start: float, end: float, measured: list[Measurement], node_history: NodeHistory
) -> Iterator[Hold]:
    not_suspended = max(1 - run.suspended / (end - start), 0) if end > start else 1
    for grant in run.grants or _seen(measured):
        for part in _measured_parts(run, grant, measured) or _inferred_parts(run, grant, node_history):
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
    models = [model for model in sorted(devices) if model_choice.type_fits(grant.kind, model)]
    if not models:
        other_types = [other.kind for other in run.grants if other is not grant]
        claimed = {model for model in devices for other in other_types if model_choice.type_fits(other, model)}
        models = sorted(devices.keys() - claimed)

    parts = []
    for model in models:
        nodes = sorted({node for node, _ in devices[model]})
        if len(devices) == 1:
            nodes = run.nodes or nodes
        fraction = len(devices[model]) / sum(len(devices[other]) for other in models)
        parts.append(Part(model or grant.kind, nodes, fraction))  # an old exporter names no model
    return parts


def _inferred_parts(run: SlurmRun, grant: Grant, node_history: NodeHistory) -> list[Part]:
    """Divides an unmeasured grant evenly among the run's nodes, each with its model at the time."""
    nodes = run.nodes or [""]
    nodes_by_model = defaultdict(list)
    for node in nodes:
        node_models = node_history(run.cluster, node, run.start or 0)
        nodes_by_model[model_choice.for_unmeasured(grant.kind, node_models)].append(node)
    return [Part(model, same, len(same) / len(nodes), is_inferred=True) for model, same in nodes_by_model.items()]


def _seen(measured: list[Measurement]) -> list[Grant]:
    """For sites whose Slurm records no GPUs."""
    if not measured:
        return []
    count, seconds = most_devices(measured), sum(one.device_seconds for one in measured)
    fraction = sum(one.gpu_seconds * one.share for one in measured) / seconds if seconds else 1
    return [Grant("", count, round(count * fraction, 6))]


def gaps(measurements: Iterable[Measurement]) -> list[Gap]:
    """The times between a device's first and last reading at which it was not seen with the job."""
    reach: dict[tuple[str, str], int] = {}
    found = []
    stretches = [
        (one.hour * 1000 + span[0], one.hour * 1000 + span[1], span[2], one)
        for one in measurements
        for span in one.spans
    ]
    for start, end, names, one in sorted(stretches, key=lambda stretch: stretch[0]):
        for name in names:
            before = reach.get((one.node, name), start)
            if before < start:
                found.append(Gap(one.cluster, one.node, one.model, name, before / 1000, start / 1000))
            reach[one.node, name] = max(before, end)
    return found


def of_gaps(missing: list[Gap], neighbours: dict[tuple[str, str], list[Measurement]]) -> list[Hold]:
    """Gaps count as held, less any time at which the device was seen without the job."""
    counts: dict[tuple[float, float, str, str], int] = defaultdict(int)
    for gap in missing:
        nearby = [one for one in neighbours[gap.cluster, gap.node] if one.first < gap.end and one.last > gap.start]
        taken = sorted((start, end) for one in nearby for name, start, end in one.stretches() if name == gap.device)
        moment = gap.start
        for start, end in [*taken, (gap.end, gap.end)]:
            if min(start, gap.end) - moment > 1e-3:
                counts[moment, min(start, gap.end), gap.node, gap.model] += 1
            moment = max(moment, end)
    return [Hold(*key, devices) for key, devices in counts.items()]


def of_snapshot(job: Match) -> list[Hold]:
    old = job.snapshot
    if old is None:
        return []
    end = max(old.last_seen, old.first_seen + 1e-3)
    return [Hold(old.first_seen, end, "", "", old.gpu_count, estimate=old.avg_utilization)]
