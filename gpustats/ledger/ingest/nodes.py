"""Keeps the table of nodes in step with the windows that are stored. Needs the ledger's lock."""

from typing import NamedTuple

from django.db.models import Exists, OuterRef

from gpustats.accounting import layouts
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.measurements import Measurement
from gpustats.accounting.window import NodeWindow, Window
from gpustats.ledger import bulk, models
from gpustats.ledger.supply import inventory


class NodeRow(NamedTuple):
    """The columns of `models.Node`, which is slower to make for every node at every capture."""

    cluster: str
    name: str
    first_seen: float
    last_seen: float
    cards: int
    model: str
    uuid: str
    layouts: str


def note(windows: list[Window]) -> None:
    """Adds the nodes of some windows, or updates those that are known."""
    known = {}
    for values in models.Node.objects.values_list(*NodeRow._fields):
        row = NodeRow(*values)
        known[row.cluster, row.name] = row

    changed = {}
    for window in windows:
        for node_key, node in window.nodes.items():
            row = _row(node_key, node)
            if node_key in known:
                row = _merged(known[node_key], row)
            known[node_key] = changed[node_key] = row
    bulk.write(models.Node._meta.db_table, NodeRow._fields, changed.values(), key=["cluster", "name"])


def _row(node_key: NodeKey, node: NodeWindow) -> NodeRow:
    cluster, name = node_key
    return NodeRow(
        cluster=cluster,
        name=name,
        first_seen=min(measurement.first for measurement in node.measurements),
        last_seen=max(measurement.last for measurement in node.measurements),
        cards=len({device.gpu for device in node.devices}),
        model=node.devices[0].model,
        uuid=min(device.uuid for device in node.devices),
        layouts=inventory.pack(layouts.shown(node)),
    )


def _merged(stored: NodeRow, read: NodeRow) -> NodeRow:
    newer = read if read.last_seen >= stored.last_seen else stored
    return newer._replace(
        first_seen=min(stored.first_seen, read.first_seen),
        # A card that falls off the bus is unmeasured capacity, not less capacity.
        cards=max(stored.cards, read.cards),
        layouts=inventory.pack(inventory.unpack(stored.layouts) + inventory.unpack(read.layouts)),
    )


def forget_unseen(outdated: list[Measurement], windows: list[Window]) -> None:
    """Drops the nodes that only measurements which have now been replaced had shown."""
    unseen = {(measurement.cluster, measurement.node) for measurement in outdated}
    for window in windows:
        unseen.difference_update(window.nodes)
    if not unseen:
        return
    measured = models.Measurement.objects.filter(cluster=OuterRef("cluster"), node=OuterRef("name"))
    models.Node.objects.filter(~Exists(measured), name__in={name for _, name in unseen}).delete()
