"""The nodes that were measured, those that Slurm has, and which of them are the same."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from django.db.models import Max, Q

from gpustats.accounting.devices import NodeKey, short_name
from gpustats.ledger.models import Job, Node, NodesRead, SlurmNode
from jobs.models import Cluster

LAST_WORD_SECONDS = 120  # for which a read of Slurm's nodes holds, since capture may be ahead of it


def measured(**filters: str) -> list[tuple[Node, bool]]:
    """Returns the stored nodes, each with whether its cards have since been seen under another name."""
    stored = list(Node.objects.filter(**filters).order_by("last_seen"))
    latest_by_uuid = {node.uuid: node for node in stored}
    return [(node, bool(node.uuid) and latest_by_uuid[node.uuid].first_seen > node.first_seen) for node in stored]


def label_of(cluster: str) -> str:
    """Returns the label of a cluster's series. If only Slurm uses the name, they have another label, or none."""
    if Node.objects.filter(cluster=cluster).exists():
        return cluster
    label = Job.objects.filter(cluster=cluster).exclude(last_seen=None).values_list("label", flat=True).last()
    return cluster if label is None else label


class Listed(NamedTuple):
    """A stretch of one of Slurm's nodes."""

    row: SlurmNode
    end: float
    keys: list[NodeKey]  # the names under which it was measured, oldest first; else the one that it would have


class Names:
    """Finds Slurm's nodes among the measured ones."""

    def __init__(self, keys: list[NodeKey] | None = None) -> None:
        """Takes the measured nodes, oldest first. By default they are the stored ones."""
        if keys is None:
            keys = list(Node.objects.order_by("last_seen").values_list("cluster", "name"))
        self._keys_by_name: dict[str, list[NodeKey]] = defaultdict(list)
        for key in keys:
            self._keys_by_name[_loose(key[1])].append(key)
        self._labels = {label for label, _ in keys}
        self._slurm_clusters = set(Cluster.objects.values_list("name", flat=True))
        self._label_of_jobs = cache(label_of)
        self.read_until = dict(NodesRead.objects.values_list("cluster").annotate(Max("end")))
        self._label_by_cluster = {cluster: self._label_of_nodes(cluster) for cluster in self.read_until}

    def keys(self, cluster: str, name: str) -> list[NodeKey]:
        """Returns the measured nodes that are this one of Slurm's."""
        namesakes = self._keys_by_name.get(_loose(name), [])
        own_labels = (cluster, self._label_of_jobs(cluster), "")
        if own := [key for key in namesakes if key[0] in own_labels]:
            return own
        # A label that Slurm never uses may be the site's own name for the cluster.
        others = self._slurm_clusters - {cluster}
        taken_labels = others | set(map(self._label_of_jobs, others))
        return namesakes if len(namesakes) == 1 and namesakes[0][0] not in taken_labels else []

    def label(self, cluster: str) -> str | None:
        """Returns the label of a cluster whose nodes were read; None if they cannot be told from the measured ones."""
        return self._label_by_cluster.get(cluster)

    def _label_of_nodes(self, cluster: str) -> str | None:
        for name in SlurmNode.objects.filter(cluster=cluster).values_list("name", flat=True).distinct():
            if keys := self.keys(cluster, name):
                return keys[-1][0]
        # Exporters that go by addresses or pods may be on these very nodes, which would then count twice.
        label = self._label_of_jobs(cluster)
        return None if {label, ""} & self._labels else label

    def listed(self, start: float, end: float) -> list[Listed]:
        """Returns the stretches of Slurm's nodes that have time in a range."""
        stretches = []
        for row in SlurmNode.objects.filter(Q(end=None) | Q(end__gt=start), start__lt=end).order_by("start", "id"):
            label = self.label(row.cluster)
            until = row.end or self.read_until[row.cluster] + LAST_WORD_SECONDS
            if label is not None and until > start:
                stretches.append(Listed(row, until, self.keys(row.cluster, row.name) or [(label, row.name)]))
        return stretches


def _loose(name: str) -> str:
    return short_name(name).lower()
