"""Which GPU models each node has held, and when. Unmeasured runs take their model from this."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from django.db.models import Exists, Min, OuterRef

from gpustats.accounting import model_choice
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, lock, models
from gpustats.ledger.models import Hold, NodeModel
from jobs.models import Cluster, Run

SAME_TIME_SECONDS = 300  # a node's cards do not all show in the same scrape
SWAP_OVERLAP_SECONDS = 60  # by which the old cards' last reading may outlast the new cards' first
UNCHECKED_FROM = "node_models_unchecked_from"  # in `State.basis`: runs from then on may have the wrong model


class ModelOnNode(NamedTuple):
    cluster: str
    node: str
    model: str


def note(state: models.State, measurements: Iterable[Measurement]) -> None:
    """Adds the models that some measurements show. Needs the ledger's lock."""
    columns = [*ModelOnNode._fields, "first_seen", "last_seen"]
    first_seen: dict[ModelOnNode, float] = {}
    last_seen: dict[ModelOnNode, float] = {}
    model_counts: Counter[NodeKey] = Counter()
    for cluster, node, model, first, last in NodeModel.objects.values_list(*columns):
        key = ModelOnNode(cluster, node, model)
        first_seen[key] = first
        last_seen[key] = last
        model_counts[cluster, node] += 1

    changed = set()
    for measurement in measurements:
        if not measurement.model:
            continue
        key = _model_on_node(measurement)
        has_had_others = model_counts[key.cluster, key.node] > 1
        if key not in first_seen or (has_had_others and measurement.first < first_seen[key]):
            _ask_for_check(state, since=0)
        elif has_had_others:
            _ask_for_check(state, since=measurement.first - SAME_TIME_SECONDS)
        first_seen[key] = min(first_seen.get(key, math.inf), measurement.first)
        last_seen[key] = max(last_seen.get(key, -math.inf), measurement.last)
        changed.add(key)
    rows = [(*key, first_seen[key], last_seen[key]) for key in changed]
    bulk.write(NodeModel._meta.db_table, columns, rows, key=ModelOnNode._fields)


def note_slurm_clusters(state: models.State, clusters: dict[NodeKey, str]) -> None:
    """Notes which Slurm cluster ran a job on each label and node. Needs the ledger's lock."""
    if not clusters:
        return
    ids_by_cluster = defaultdict(list)
    for row_id, label, node in NodeModel.objects.filter(slurm_cluster="").values_list("id", "cluster", "node"):
        if slurm_cluster := clusters.get((label, node)):
            ids_by_cluster[slurm_cluster].append(row_id)
    for slurm_cluster, ids in ids_by_cluster.items():
        for batch in bulk.batches(ids):
            NodeModel.objects.filter(id__in=batch).update(slurm_cluster=slurm_cluster)
        _ask_for_check(state, since=0)


def forget_unseen(state: models.State, outdated: list[Measurement], fresh: list[Measurement]) -> None:
    """Drops the models that only measurements which have now been replaced had shown. Needs the ledger's lock."""
    unseen = set(map(_model_on_node, outdated)) - set(map(_model_on_node, fresh))
    if not unseen:
        return
    measured = models.Measurement.objects.filter(
        cluster=OuterRef("cluster"), node=OuterRef("node"), model=OuterRef("model")
    )
    deleted_count, _ = NodeModel.objects.filter(~Exists(measured), node__in={key.node for key in unseen}).delete()
    if deleted_count:
        _ask_for_check(state, since=0)


def _model_on_node(measurement: Measurement) -> ModelOnNode:
    return ModelOnNode(measurement.cluster, measurement.node, measurement.model)


def _ask_for_check(state: models.State, since: float) -> None:
    """Has `mark_outdated_runs` look at the runs that started at or after a time."""
    state.basis[UNCHECKED_FROM] = min(state.basis.get(UNCHECKED_FROM, since), since)


def mark_outdated_runs() -> None:
    """Marks unmeasured runs as changed if what is now known of their nodes gives them another model."""
    slurm_clusters = sorted(Cluster.objects.values_list("name", flat=True))
    basis = lock.state().basis
    if UNCHECKED_FROM not in basis and basis.get("slurm_clusters", []) == slurm_clusters:
        return
    with lock.writing() as state:
        since = state.basis.pop(UNCHECKED_FROM, 0)
        if state.basis.get("slurm_clusters", []) != slurm_clusters:
            state.basis["slurm_clusters"] = slurm_clusters
            since = 0
        for run_ids in bulk.batches(_runs_with_outdated_model(since)):
            Run.objects.filter(id__in=run_ids).update(change=Run.Change.CHANGED)


def _runs_with_outdated_model(since: float) -> set[int]:
    history = History()
    run_ids = set()
    holds = Hold.objects.filter(is_inferred=True, start__gte=since)
    rows = holds.values_list("run_id", "run__cluster", "start", "nodes", "kind", "model")
    for run_id, cluster, start, nodes, gres_type, stored_model in rows.iterator(bulk.ROWS_AT_ONCE):
        for node in nodes.split(","):
            node_models = history.held(cluster, node, start)
            if model_choice.for_unmeasured(gres_type, node_models) != stored_model:
                run_ids.add(run_id)
    return run_ids


def model_keys() -> model_choice.ModelKeys:
    """Returns the keys of the models that nodes have shown, taken in order of first appearance."""
    rows = NodeModel.objects.values("model").annotate(first=Min("first_seen")).order_by("first", "model")
    return model_choice.ModelKeys(row["model"] for row in rows)


class History:
    """The stored models of all nodes, read once and only if asked for."""

    @cached_property
    def _by_node(self) -> dict[str, list[NodeModel]]:
        by_node = defaultdict(list)
        for row in NodeModel.objects.order_by("first_seen", "model"):
            by_node[row.node.lower()].append(row)
        return dict(by_node)

    @cached_property
    def _labels(self) -> set[str]:
        return {row.cluster for row in chain.from_iterable(self._by_node.values())}

    @cached_property
    def _slurm_clusters(self) -> set[str]:
        return set(Cluster.objects.values_list("name", flat=True))

    def held(self, slurm_cluster: str, node: str, moment: float) -> list[str]:
        """Returns the models that a node held at a moment. Before it was first seen, those that it showed first."""
        rows = self._of_cluster(slurm_cluster, self._by_node.get(node.lower(), []))
        if not rows:
            return []
        moment = max(moment, rows[0].first_seen) + SAME_TIME_SECONDS
        seen_by_then = [row for row in rows if row.first_seen <= moment]
        newest = seen_by_then[-1]
        for row in seen_by_then:
            if row.model != newest.model and row.last_seen > newest.first_seen + SWAP_OVERLAP_SECONDS:
                return _last_measured(seen_by_then, moment)  # a mixed node, or one that got its old cards back
        return [newest.model]

    def _of_cluster(self, slurm_cluster: str, rows: list[NodeModel]) -> list[NodeModel]:
        """Leaves out nodes of the same name in other clusters."""
        possible = [row for row in rows if self._may_be_in(slurm_cluster, row)]
        labels = {row.cluster for row in possible} - {""}
        certain_labels = {row.cluster for row in possible if _is_surely_in(slurm_cluster, row)} - {""}
        if certain_labels:
            # Rows with no label stay, as a site may have added it later.
            return [row for row in possible if not row.cluster or row.cluster in certain_labels]
        if len(labels) > 1:
            return []  # there is no telling which is meant
        return possible

    def _may_be_in(self, slurm_cluster: str, row: NodeModel) -> bool:
        if not slurm_cluster or _is_surely_in(slurm_cluster, row):
            return True
        if row.slurm_cluster or row.cluster in self._slurm_clusters:
            return False
        # A label that Slurm never uses may be the site's own name for the cluster.
        return not row.cluster or slurm_cluster not in self._labels


def _is_surely_in(slurm_cluster: str, row: NodeModel) -> bool:
    return bool(slurm_cluster) and slurm_cluster in (row.cluster, row.slurm_cluster)


def _last_measured(rows: list[NodeModel], moment: float) -> list[str]:
    """Returns the models that a node showed together when it was last seen before a moment."""
    labels = {row.cluster for row in rows}
    names = {row.node for row in rows}
    measured = models.Measurement.objects.filter(cluster__in=labels, node__in=names, first__lte=moment)
    measured = measured.exclude(model="")
    hour = measured.filter(hour__lte=moment).order_by("-hour").values_list("hour", flat=True).first()
    if hour is None:
        return []
    recent = list(measured.filter(hour__range=(hour - HOUR, hour)).values_list("model", "last"))
    newest = max(last for _, last in recent)
    last_seen = min(newest, moment)
    return sorted({model for model, last in recent if last >= last_seen - SAME_TIME_SECONDS})
