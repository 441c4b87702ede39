"""Which GPU models each node has held, and when. Unmeasured runs take their model from this."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from django.db.models import Exists, Min, OuterRef

from gpustats.accounting import model_choice
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, lock, models
from gpustats.ledger.models import Hold, NodeModel
from jobs.models import Cluster, Run

SAME_TIME_SECONDS = 300  # a node's cards do not all show in the same scrape
UNCHECKED_FROM = "node_models_unchecked_from"  # in `State.basis`: runs from then on may have the wrong model


def note(state: models.State, measurements: Iterable[Measurement]) -> None:
    """Adds the models that some measurements show. Needs the ledger's lock."""
    columns = ["cluster", "node", "model", "first_seen", "last_seen"]
    seen: dict[tuple[str, str, str], tuple[float, float]] = {}
    models_of_node: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cluster, node, model, first, last in NodeModel.objects.values_list(*columns):
        seen[cluster, node, model] = first, last
        models_of_node[cluster, node].add(model)

    changed = set()
    for measurement in measurements:
        if not measurement.model:
            continue
        key = measurement.cluster, measurement.node, measurement.model
        first, last = seen.get(key, (measurement.first, measurement.last))
        has_had_others = len(models_of_node[measurement.cluster, measurement.node]) > 1
        if key not in seen or (has_had_others and measurement.first < first):
            _ask_for_check(state, 0)
        elif has_had_others:
            _ask_for_check(state, measurement.first - SAME_TIME_SECONDS)
        seen[key] = min(first, measurement.first), max(last, measurement.last)
        changed.add(key)
    bulk.write(NodeModel._meta.db_table, columns, [(*key, *seen[key]) for key in changed], key=columns[:3])


def forget_unseen(state: models.State, outdated: list[Measurement], fresh: list[Measurement]) -> None:
    """Drops the models that only a read which has now been replaced had shown. Needs the ledger's lock."""
    dropped = {(measurement.cluster, measurement.node, measurement.model) for measurement in outdated}
    dropped -= {(measurement.cluster, measurement.node, measurement.model) for measurement in fresh}
    if not dropped:
        return
    measured = models.Measurement.objects.filter(
        cluster=OuterRef("cluster"), node=OuterRef("node"), model=OuterRef("model")
    )
    deleted, _ = NodeModel.objects.filter(~Exists(measured), node__in={node for _, node, _ in dropped}).delete()
    if deleted:
        _ask_for_check(state, 0)


def _ask_for_check(state: models.State, since: float) -> None:
    state.basis[UNCHECKED_FROM] = min(state.basis.get(UNCHECKED_FROM, since), since)


def mark_outdated_runs() -> None:
    """Has those unmeasured runs linked again whose nodes' past is now better known."""
    slurm_clusters = sorted(Cluster.objects.values_list("name", flat=True))
    basis = lock.state().basis
    if UNCHECKED_FROM not in basis and basis.get("slurm_clusters", []) == slurm_clusters:
        return
    with lock.writing() as state:
        since = state.basis.pop(UNCHECKED_FROM, 0)
        if state.basis.get("slurm_clusters", []) != slurm_clusters:
            since, state.basis["slurm_clusters"] = 0, slurm_clusters
        history, outdated = History(), set()
        holds = Hold.objects.filter(is_inferred=True, start__gte=since)
        rows = holds.values_list("run_id", "run__cluster", "start", "nodes", "kind", "model")
        for run_id, cluster, start, nodes, gres_type, model in rows.iterator(bulk.ROWS_AT_ONCE):
            for node in nodes.split(","):
                if model_choice.for_unmeasured(gres_type, history.held(cluster, node, start)) != model:
                    outdated.add(run_id)
        for batch in bulk.batches(outdated):
            Run.objects.filter(id__in=batch).update(change=Run.Change.CHANGED)


def model_keys() -> model_choice.ModelKeys:
    firsts = NodeModel.objects.values("model").annotate(first=Min("first_seen")).order_by("first", "model")
    return model_choice.ModelKeys(row["model"] for row in firsts)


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
        return {row.cluster for rows in self._by_node.values() for row in rows}

    @cached_property
    def _slurm_clusters(self) -> set[str]:
        return set(Cluster.objects.values_list("name", flat=True))

    def held(self, slurm_cluster: str, node: str, moment: float) -> list[str]:
        """Returns the models that a node held at a moment. Before it was first seen, those that it showed first."""
        rows = self._of_cluster(slurm_cluster, self._by_node.get(node.lower(), []))
        if not rows:
            return []
        moment = max(moment, rows[0].first_seen) + SAME_TIME_SECONDS
        begun = [row for row in rows if row.first_seen <= moment]
        latest = begun[-1]
        if all(row.model == latest.model or row.last_seen <= latest.first_seen + 60 for row in begun[:-1]):
            return [latest.model]
        return _last_measured(begun, moment)  # a mixed node, or one that got its old cards back

    def _of_cluster(self, slurm_cluster: str, rows: list[NodeModel]) -> list[NodeModel]:
        """Leaves out nodes of the same name in other clusters."""
        possible = [row for row in rows if self._may_be_in(slurm_cluster, row)]
        certain = {row.cluster for row in possible if slurm_cluster in (row.cluster, row.slurm_cluster)}
        if certain - {""}:
            return [row for row in possible if row.cluster in {"", *certain}]  # a site may add the label later
        return possible if len({row.cluster for row in possible} - {""}) < 2 else []

    def _may_be_in(self, slurm_cluster: str, row: NodeModel) -> bool:
        if not slurm_cluster or slurm_cluster in (row.cluster, row.slurm_cluster):
            return True
        if row.slurm_cluster or row.cluster in self._slurm_clusters:
            return False
        # A label that Slurm never uses may be the site's own name for the cluster.
        return not row.cluster or slurm_cluster not in self._labels


def note_slurm_clusters(state: models.State, clusters: dict[tuple[str, str], str]) -> None:
    """Notes which Slurm cluster ran a job on each label and node. Needs the ledger's lock."""
    unclaimed = NodeModel.objects.filter(slurm_cluster="").values_list("id", "cluster", "node") if clusters else ()
    ids_by_cluster = defaultdict(list)
    for row_id, label, node in unclaimed:
        if slurm_cluster := clusters.get((label, node)):
            ids_by_cluster[slurm_cluster].append(row_id)
    for slurm_cluster, ids in ids_by_cluster.items():
        for batch in bulk.batches(ids):
            NodeModel.objects.filter(id__in=batch).update(slurm_cluster=slurm_cluster)
        _ask_for_check(state, 0)


def _last_measured(rows: list[NodeModel], moment: float) -> list[str]:
    """Returns the models that a node showed together when it was last seen before a moment."""
    measured = models.Measurement.objects.filter(
        cluster__in={row.cluster for row in rows}, node__in={row.node for row in rows}, first__lte=moment
    ).exclude(model="")
    hour = measured.filter(hour__lte=moment).order_by("-hour").values_list("hour", flat=True).first()
    if hour is None:
        return []
    recent = list(measured.filter(hour__range=(hour - HOUR, hour)).values_list("model", "last"))
    last_seen = min(max(last for _, last in recent), moment)
    return sorted({model for model, last in recent if last >= last_seen - SAME_TIME_SECONDS})
