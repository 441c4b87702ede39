"""Works out each model's capacity within one UTC day, minute by minute, from the measurements."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health.spans import Span, joined
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.samples import Floats
from gpustats.ledger import capacity, job_search, measurement_store
from gpustats.ledger.models import Hold, Job
from gpustats.ledger.supply import waiting
from gpustats.ledger.supply.nodes import Listed, Names
from gpustats.ledger.supply.waiting import Series
from gpustats.lib.times import DAY

MINUTES = DAY // 60


class Figure(IntEnum):
    """GPU-seconds. The first four are `capacity.PARTS`."""

    BUSY = 0
    UNUSED = 1
    UNLABELLED = 2
    FREE = 3
    FREE_ON_NODES_OUT = 4
    TAKEN_ON_NODES_OUT = 5  # a draining node's jobs run on
    FREE_WHILE_WAITING = 6


def of_day(day: int, names: Names, start: float = 0, end: float = float("inf")) -> dict[Series, Floats]:
    """Returns figures × minutes for each model. Only the hours that touch the range from `start` to `end` are right."""
    listed = names.listed(day, day + DAY)
    times_out = _times_out(listed)
    node_models: dict[NodeKey, set[str]] = defaultdict(set)
    groups: dict[tuple[Series, NodeKey | None], list[Measurement]] = defaultdict(list)  # a node that was out is apart
    for measurement in measurement_store.load(hour__gt=max(start, day) - HOUR, hour__lt=min(end, day + DAY)):
        node = measurement.cluster, measurement.node
        node_models[node].add(measurement.model)
        groups[(measurement.cluster, measurement.model), node if node in times_out else None].append(measurement)

    figures: dict[Series, Floats] = defaultdict(lambda: np.zeros((len(Figure), MINUTES)))
    measured: dict[NodeKey, Floats] = defaultdict(lambda: np.zeros(MINUTES))
    for (series, node_out), measurements in groups.items():
        parts = _parts(day, measurements)
        figures[series][: len(parts)] += parts
        if node_out:
            fraction_out = _fractions(day, times_out[node_out])
            taken = parts[: Figure.FREE].sum(axis=0)
            figures[series][Figure.FREE_ON_NODES_OUT] += parts[Figure.FREE] * fraction_out
            figures[series][Figure.TAKEN_ON_NODES_OUT] += taken * fraction_out
            measured[node_out] += parts.sum(axis=0)

    if groups:
        for series, spans in waiting.by_model(day, day + DAY, names, listed, node_models).items():
            in_service = figures[series][Figure.FREE] - figures[series][Figure.FREE_ON_NODES_OUT]
            figures[series][Figure.FREE_WHILE_WAITING] = in_service * _fractions(day, spans)
    # A job may also run on a draining node whose exporter is silent.
    for (node, model), held in _held(day, listed).items():
        is_silent = measured[node] < 1
        figures[node[0], model][Figure.TAKEN_ON_NODES_OUT] += held * is_silent * _fractions(day, times_out[node])
    return dict(figures)


def _times_out(listed: list[Listed]) -> dict[NodeKey, list[Span]]:
    spans: dict[NodeKey, list[Span]] = defaultdict(list)
    for stretch in listed:
        if stretch.row.state:
            for key in stretch.keys:
                spans[key].append(Span(stretch.row.start, stretch.end))
    return {key: joined(of_node) for key, of_node in spans.items()}


def _parts(day: int, measurements: list[Measurement]) -> Floats:
    """Returns parts × minutes. A measurement's sums are taken to lie evenly over its devices' time."""
    spans = []
    rates = []
    for measurement in measurements:
        has_job = measurement.raw_id and not measurement.is_stale
        parts = capacity.as_job(measurement) if has_job else capacity.as_no_job(measurement)
        device_seconds = sum((last - first) / 1000 * len(devices) for first, last, devices in measurement.spans)
        for first, last, devices in measurement.spans if device_seconds else ():
            spans.append(Span(measurement.hour + first / 1000, measurement.hour + last / 1000))
            rates.append(parts * (measurement.share * len(devices) / device_seconds))
    by_part = np.array(rates).reshape(-1, len(capacity.PARTS)).T
    return np.array([_seconds(day, spans, of_part) for of_part in by_part])


def _held(day: int, listed: list[Listed]) -> dict[tuple[NodeKey, str], Floats]:
    """Returns the GPU-seconds that Slurm allocated in each minute, on the nodes that were out that day, by model."""
    keys_out = {(one.row.cluster, one.row.name): one.keys[-1] for one in listed if one.row.state}
    if not keys_out:
        return {}
    jobs = Job.objects.filter(job_search.overlapping(day, day + DAY))
    holds = Hold.objects.filter(job__in=jobs, run__isnull=False, cards__gt=0, start__lt=day + DAY, end__gt=day)
    held: dict[tuple[NodeKey, str], Floats] = defaultdict(lambda: np.zeros(MINUTES))
    rows = holds.values_list("run__cluster", "nodes", "model", "start", "end", "cards")
    for cluster, nodes, model, start, end, cards in rows:
        node_names = nodes.split(",")
        for name in node_names:
            if key := keys_out.get((cluster, name)):
                held[key, model] += _seconds(day, [Span(start, end)], [(cards or 0) / len(node_names)])
    return held


def _fractions(day: int, spans: list[Span]) -> Floats:
    """Returns the fraction of each minute that some spans cover. They must not overlap."""
    return _seconds(day, spans, np.ones(len(spans))) / 60


def _seconds(day: int, spans: Sequence[Span], rates: Iterable[float]) -> Floats:
    """Returns, for each minute, the sum of each span's seconds in it times its rate."""
    # A span is a step up at its start and a step down at its end.
    moments = np.clip(np.array(spans, float).reshape(-1) - day, 0, DAY)
    steps = np.outer(np.fromiter(rates, float), [1, -1]).reshape(-1)
    minute = (moments // 60).astype(int)
    in_own_minute = np.bincount(minute, steps * (60 * (minute + 1) - moments), MINUTES + 1)
    in_later_minutes = np.bincount(minute + 1, steps * 60, MINUTES + 2).cumsum()
    return np.asarray(np.maximum(in_own_minute[:MINUTES] + in_later_minutes[:MINUTES], 0))
