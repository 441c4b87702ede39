"""What Slurm last said of its GPU nodes."""

import time
from collections.abc import Collection
from typing import NamedTuple

from gpustats.accounting.devices import NodeKey
from gpustats.ledger.linking.slurm_runs import cards_of
from gpustats.ledger.models import SlurmNode
from gpustats.ledger.supply.inventory import RETIRED_AFTER
from gpustats.ledger.supply.nodes import Names
from jobs.nodes import gpus


class InSlurm(NamedTuple):
    state: str  # why it is out of service, or ""
    reason: str
    since: int
    cards: int
    gres_type: str


def by_node(measured: Collection[NodeKey]) -> dict[NodeKey, InSlurm]:
    """Returns each of Slurm's nodes, under its latest measured name if it has one. `measured` is oldest first."""
    rows = list(SlurmNode.objects.filter(end=None))
    if not rows:
        return {}
    names = Names(list(measured))
    nodes = {}
    for row in rows:
        label = names.label(row.cluster)
        if label is None or names.read_until[row.cluster] < time.time() - RETIRED_AFTER:
            continue
        keys = names.keys(row.cluster, row.name) or [(label, row.name)]
        count_by_type = gpus(row.gres)
        cards = sum(cards_of(kind, count) for kind, count in count_by_type.items())
        nodes[keys[-1]] = InSlurm(row.state, row.reason, row.start, max(round(cards), 1), min(count_by_type))
    return nodes
