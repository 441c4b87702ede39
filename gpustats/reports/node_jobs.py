"""What Slurm says of the nodes: which jobs run on each, and which job labels are out of date."""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.matching import ID_REUSED_AFTER
from gpustats.ledger import job_search
from gpustats.ledger.models import Job
from gpustats.ledger.supply.nodes import label_of
from gpustats.telemetry.live import JobKey
from jobs import gres, hostlist
from jobs.models import Cluster


class SlurmJob(NamedTuple):
    """A job that Slurm runs on a node."""

    our_id: int
    raw_id: str
    least_devices: int  # that it has on the node; Slurm's count is for all its nodes together
    last_seen: float | None  # when capture last saw a label name it, on any node
    is_requeued: bool


def running_by_node(keys: Collection[NodeKey]) -> dict[NodeKey, list[SlurmJob]]:
    """Returns the jobs whose current run is on each of these nodes."""
    nodes = NodeFinder(keys)
    job_fields = ("id", "raw_id", "label", "cluster", "last_seen", "run_count")
    run_fields = ("last_run__nodes", "last_run__alloc_tres", "last_run__gres_detail")
    running = Job.objects.filter(job_search.RUNNING_IN_SLURM, last_run__isnull=False)

    by_node = defaultdict(list)
    for row in running.values(*job_fields, *run_fields):
        names = hostlist.expand(row["last_run__nodes"])
        label = row["label"] if row["last_seen"] else nodes.label_of(row["cluster"])
        least_devices = 1
        if len(names) == 1:
            least_devices = _devices(row["last_run__alloc_tres"], row["last_run__gres_detail"])
        job = SlurmJob(row["id"], row["raw_id"], least_devices, row["last_seen"], is_requeued=row["run_count"] > 1)
        for name in names:
            for key in nodes.find(label, name):
                by_node[key].append(job)
    return dict(by_node)


def _devices(tres: str, detail: str) -> int:
    """Returns how many devices a run on one node has. Its shards all come from one."""
    whole_devices = sum(count for kind, count in gres.gpus(tres, detail).items() if not gres.is_shared(kind))
    return max(whole_devices, 1)


class NodeFinder:
    """Finds the exporters' nodes by Slurm's names for them."""

    def __init__(self, keys: Collection[NodeKey]) -> None:
        self.by_name: dict[str, list[NodeKey]] = defaultdict(list)
        for label, name in keys:
            self.by_name[name.lower()].append((label, name))
        self.labels = {label for label, _ in keys}
        self.slurm_clusters = set(Cluster.objects.values_list("name", flat=True))
        self.label_by_cluster: dict[str, str] = {}

    def label_of(self, cluster: str) -> str:
        if cluster not in self.label_by_cluster:
            self.label_by_cluster[cluster] = label_of(cluster)
        return self.label_by_cluster[cluster]

    def find(self, label: str, name: str) -> list[NodeKey]:
        namesakes = self.by_name.get(name.lower(), [])
        if label in self.labels:
            return [(cluster, node) for cluster, node in namesakes if cluster == label]
        # No job has yet shown which label this cluster's series have. It is not another cluster's name.
        return [(cluster, node) for cluster, node in namesakes if not cluster or cluster not in self.slurm_clusters]


def labelled_jobs(keys: Collection[JobKey]) -> dict[JobKey, Job]:
    """Returns the stored job that each job label means, if there is one."""
    raw_ids = {raw_id for _, raw_id in keys}
    recent = Job.objects.filter(raw_id__in=raw_ids, end__gt=time.time() - ID_REUSED_AFTER)
    jobs = {}
    for job in recent.order_by("start"):  # so that the newest wins
        jobs[job.label, job.raw_id] = job
        if not job.last_seen:  # Slurm reported it before any reading, so it has no label yet
            jobs[job.cluster, job.raw_id] = job
    return jobs
