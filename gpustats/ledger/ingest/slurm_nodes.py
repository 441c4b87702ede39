"""Keeps what Slurm says of its GPU nodes, as stretches of time."""

import time
from contextlib import suppress

from django.conf import settings

from gpustats.ledger import bulk, lock, task_status
from gpustats.ledger.models import CapacityDay, NodesRead, SlurmNode
from jobs.errors import NotOffered, SlurmError
from jobs.nodes import Node
from jobs.source import Source

TASK_NAME = "slurm nodes"
LONGEST_BREAK_SECONDS = 900  # between two reads; what happened in a longer one is unknown


def read(source: Source, cluster: str) -> None:
    """Stores the controller's nodes. A failure is only recorded, since no job's figures depend on them."""
    if cluster and settings.SLURM_CLUSTERS and cluster not in settings.SLURM_CLUSTERS:
        return
    with suppress(SlurmError), task_status.recorded(TASK_NAME), suppress(NotOffered):
        nodes = source.nodes()
        store(cluster, nodes, int(time.time()))


def store(cluster: str, nodes: list[Node], now: int) -> None:
    """Stores all the GPU nodes that a cluster has at a moment. The cluster is "" if Slurm did not name it."""
    with lock.writing():
        cluster = _settle_name(cluster)
        _take_back_future(cluster, now)
        last_read = _note_read(cluster, now)
        has_break = now - last_read > LONGEST_BREAK_SECONDS
        current = {row.name: row for row in SlurmNode.objects.filter(cluster=cluster, end=None)}

        ended = []
        begun = []
        for node in nodes:
            row = current.pop(node.name, None)
            if row and _goes_on(row, node, has_break):
                continue
            # Slurm knows since when a node has been out for its reason.
            start = min(max(node.reason_at or now, last_read), now)
            begun.append(SlurmNode(cluster=cluster, start=start, **node._asdict()))
            if row:
                row.end = last_read if has_break else start
                ended.append(row)
        for row in current.values():  # Slurm no longer has these
            row.end = last_read
            ended.append(row)
        SlurmNode.objects.bulk_update(ended, ["end"], batch_size=bulk.ROWS_AT_ONCE)
        SlurmNode.objects.bulk_create(begun)
        CapacityDay.forget([last_read or now, *(row.start for row in begun)])


def _settle_name(cluster: str) -> str:
    """Returns the name to store under. Old versions give none while their queue is empty."""
    if not cluster:
        return NodesRead.objects.order_by("end").values_list("cluster", flat=True).last() or ""
    if NodesRead.objects.filter(cluster="").update(cluster=cluster):
        SlurmNode.objects.filter(cluster="").update(cluster=cluster)
    return cluster


def _take_back_future(cluster: str, now: int) -> None:
    """Undoes what was stored while this host's clock was ahead."""
    if NodesRead.objects.filter(cluster=cluster, end__gt=now).update(end=now):
        NodesRead.objects.filter(cluster=cluster, start__gt=now).delete()
        SlurmNode.objects.filter(cluster=cluster, start__gt=now).delete()
        SlurmNode.objects.filter(cluster=cluster, end__gt=now).update(end=None)


def _note_read(cluster: str, now: int) -> int:
    """Returns the time of the read before this one, or 0."""
    latest = NodesRead.objects.filter(cluster=cluster).order_by("end").last()
    if latest and now - latest.end <= LONGEST_BREAK_SECONDS:
        NodesRead.objects.filter(pk=latest.pk).update(end=now)
    else:
        NodesRead.objects.create(cluster=cluster, start=now, end=now)
    return latest.end if latest else 0


def _goes_on(row: SlurmNode, node: Node, has_break: bool) -> bool:
    if has_break and node.state and not node.reason_at:
        return False  # nothing shows that it stayed out meanwhile
    return node == tuple(getattr(row, name) for name in Node._fields)
