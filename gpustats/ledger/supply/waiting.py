"""When jobs waited for resources, and which of the measured models they could have used."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from django.db.models import Q

from gpustats.accounting import model_choice
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health.spans import Span, joined
from gpustats.ledger import bulk
from gpustats.ledger.supply.nodes import Listed, Names
from jobs import events, gres, hostlist
from jobs.models import Run, Wait
from jobs.nodes import gpus

Series = tuple[str, str]  # a cluster label, and a model as its exporter names it


class _Run(NamedTuple):
    id: int
    cluster: str
    partition: str  # several, with commas between, while it waits
    req_tres: str
    nodes: str
    submit: int
    eligible: int | None
    start: int | None
    end: int | None
    seen_at: int


class _Request(NamedTuple):
    cluster: str
    partition: str
    gres_type: str  # "" for any


def by_model(
    start: float, end: float, names: Names, listed: list[Listed], node_models: dict[NodeKey, set[str]]
) -> dict[Series, list[Span]]:
    """Returns the times in a range at which some job that could use each model waited for resources."""
    runs = _runs(start, end)
    reasons = _reasons([run.id for run in runs])
    spans_by_request: dict[_Request, list[Span]] = defaultdict(list)
    for run in runs:
        spans = list(_for_resources(run, reasons[run.id]))
        for partition in run.partition.split(","):
            for gres_type in _types_asked(run.req_tres):
                spans_by_request[_Request(run.cluster, partition, gres_type)] += spans

    offered = _offered(listed)
    for request, keys in _used(runs, names).items():
        if request not in offered:
            offered[request] = keys
    spans_by_model: dict[Series, list[Span]] = defaultdict(list)
    for request, spans in spans_by_request.items():
        for series in _could_use(request, offered, node_models):
            spans_by_model[series] += spans
    return {series: joined(spans) for series, spans in spans_by_model.items()}


def _runs(start: float, end: float) -> list[_Run]:
    """Returns the GPU runs that waited or started in a range."""
    submitted = Run.objects.filter(has_gpus=True, submit__lt=end)
    started = submitted.filter(start__gte=start)
    unstarted = submitted.filter(Q(end__gt=start) | Q(end=None, seen_at__gt=start), start=None)
    return [_Run(*row) for runs in (started, unstarted) for row in runs.values_list(*_Run._fields)]


def _reasons(run_ids: list[int]) -> dict[int, list[events.Sighting]]:
    reasons: dict[int, list[events.Sighting]] = defaultdict(list)
    for batch in bulk.batches(run_ids):
        rows = Wait.objects.filter(run_id__in=batch).order_by("id").values_list("run_id", "first_seen", "reason")
        for run_id, first_seen, reason in rows:
            reasons[run_id].append(events.Sighting(first_seen, reason))
    return reasons


def _for_resources(run: _Run, reasons: list[events.Sighting]) -> Iterator[Span]:
    """Yields the parts of a run's wait that more free GPUs would have ended."""
    since = max(run.eligible or 0, run.submit)
    until = run.start or run.end or run.seen_at
    if not reasons:
        # It was only heard of afterwards. One that neither started nor became eligible was held all along.
        if (run.start or run.eligible) and since < until:
            yield Span(since, until)
        return
    # The first reason seen stands for the time before it too.
    changes = [since, *(sighting.time for sighting in reasons[1:]), until]
    for sighting, first, last in zip(reasons, changes, changes[1:], strict=False):
        span = Span(max(first, since), min(last, until))
        if sighting.reason in events.FOR_GPUS and span.start < span.end:
            yield span


@lru_cache(maxsize=4096)
def _types_asked(req_tres: str) -> list[str]:
    return [_type_of(kind) for kind in gres.gpus(req_tres, "")] or [""]


def _type_of(kind: str) -> str:
    """Returns a100 for shard:a100 too."""
    return (kind.partition(":")[2] if gres.is_shared(kind) else kind).lower()


def _offered(listed: list[Listed]) -> dict[_Request, set[NodeKey]]:
    """Returns the nodes that could meet each request, by Slurm's word."""
    offered: dict[_Request, set[NodeKey]] = defaultdict(set)
    for stretch in listed:
        for partition in stretch.row.partitions.split(","):
            for gres_type in ("", *gpus(stretch.row.gres)):
                offered[_Request(stretch.row.cluster, partition, gres_type.lower())].update(stretch.keys)
    return dict(offered)


def _used(runs: list[_Run], names: Names) -> dict[_Request, set[NodeKey]]:
    """Returns the nodes on which each request was met. They stand in where Slurm's nodes were not read."""
    used: dict[_Request, set[NodeKey]] = defaultdict(set)
    kinds = {(run.cluster, run.partition, run.req_tres, run.nodes) for run in runs}
    for cluster, partition, req_tres, nodes in kinds:
        keys = [key for name in hostlist.expand(nodes) for key in names.keys(cluster, name)]
        for gres_type in ("", *_types_asked(req_tres)):
            used[_Request(cluster, partition, gres_type)].update(keys)
    return used


def _could_use(
    request: _Request, offered: dict[_Request, set[NodeKey]], node_models: dict[NodeKey, set[str]]
) -> set[Series]:
    keys = offered.get(request, set())
    on_nodes = {(label, model) for label, name in keys for model in node_models.get((label, name), ())}
    # A node may have two models. A type such as `large` names neither.
    fitting = {(label, model) for label, model in on_nodes if model_choice.type_fits(request.gres_type, model)}
    return fitting or on_nodes
