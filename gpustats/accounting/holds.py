"""The time that a job held GPUs, measured or not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpustats.accounting.matching import Grant, Match, SlurmRun
from gpustats.accounting.measurements import Measurement, most_devices


class Hold(NamedTuple):
    """A Slurm run's allocation, a gap in a job that Slurm has not reported, or a snapshot's estimate."""

    start: float
    end: float
    nodes: str  # comma-separated
    model: str  # "" unless measured
    devices: float
    run_id: int | None = None
    kind: str = ""  # the GRES type
    cards: float | None = None  # allocated, with any suspension spread evenly
    estimate: float | None = None  # a snapshot's mean utilization


class Gap(NamedTuple):
    cluster: str
    node: str
    model: str
    device: str
    start: float
    end: float


def of_runs(job: Match) -> Iterator[Hold]:
    for run, following in zip(job.runs, [*job.runs[1:], None], strict=False):
        if run.start is None:
            continue
        end = run.until
        if run.end is None and following:  # requeued, and the end of this run never reached us
            end = max(run.start, following.submit)
        measured = [one for one in job.measurements if one.run_id == run.id]
        yield from _of_run(run, run.start, end, measured)


def _of_run(run: SlurmRun, start: float, end: float, measured: list[Measurement]) -> Iterator[Hold]:
    grants = run.grants or _seen(measured)
    working = max(1 - run.suspended / (end - start), 0) if end > start else 1
    devices: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for one in measured:
        devices[one.model].update((one.node, name) for _, _, names in one.spans for name in names)
    for grant in grants:
        # A type such as a100 picks its model out of several; without that, the devices seen divide the grant.
        models = [model for model in devices if grant.kind and grant.kind.lower() in model.lower()]
        models = models or sorted(devices) or [""]
        for model in models:
            part, nodes = 1.0, run.nodes
            if len(devices) > 1:
                part = len(devices[model]) / sum(len(devices[other]) for other in models)
                nodes = sorted({node for node, _ in devices[model]})
            cards = None if grant.cards is None else grant.cards * part * working
            nodes = nodes or sorted({one.node for one in measured})
            yield Hold(start, end, ",".join(nodes), model, grant.devices * part, run.id, grant.kind, cards)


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
