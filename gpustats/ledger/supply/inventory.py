"""The cards that each node had when: those that it had shown by then, or that Slurm gave it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from gpustats.accounting import layouts, model_choice
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.layouts import Layout
from gpustats.accounting.samples import Floats
from gpustats.ledger import lock
from gpustats.ledger.linking.slurm_runs import cards_of
from gpustats.ledger.supply import nodes
from gpustats.lib.times import DAY
from jobs.nodes import gpus

RETIRED_AFTER = 7 * DAY  # until then, a silent node is unmeasured capacity


class Cards(NamedTuple):
    """Some cards of one model, for a time."""

    label: str
    model: str  # as the exporter names it, or else a GRES type
    start: float
    end: float
    number: float


class Inventory(NamedTuple):
    installed: list[Cards]
    on_nodes_out: list[Cards]  # those of them whose node was out of service


def between(start: float, end: float, names: nodes.Names) -> Inventory:
    """Returns at least the cards of a range, up to the last capture."""
    horizon = lock.state().horizon
    shown = _shown(horizon)
    inventory = Inventory([cards for of_node in shown.values() for cards in of_node], [])
    for listed in names.listed(start, min(end, horizon)):
        of_node = [cards for key in listed.keys for cards in shown.get(key, [])]
        for since, until in _cut(listed.row.start, min(listed.end, horizon), of_node):
            present = [cards._replace(start=since, end=until) for cards in of_node if cards.start <= since < cards.end]
            # Slurm may count MIG instances as GPUs, so its count never adds to the exporter's.
            unseen = [] if present else _unseen(listed, since, until, of_node)
            inventory.installed.extend(unseen)
            if listed.row.state:
                inventory.on_nodes_out.extend(present + unseen)
    return inventory


def _shown(horizon: float) -> dict[NodeKey, list[Cards]]:
    shown: dict[NodeKey, list[Cards]] = defaultdict(list)
    for node, is_replaced in nodes.measured():
        until = node.last_seen if is_replaced else min(node.last_seen + RETIRED_AFTER, horizon)
        for start, end, by_model in layouts.installed(unpack(node.layouts), until):
            for model, number in by_model.items():
                shown[node.cluster, node.name].append(Cards(node.cluster, model, start, end, number))
    return shown


def unpack(stored: str) -> list[Layout]:
    """Returns a node's stored layouts."""
    return [Layout(*values) for values in orjson.loads(stored)]


def pack(shown: Iterable[Layout]) -> str:
    return orjson.dumps([list(layout) for layout in layouts.merged(shown)]).decode()


def _cut(start: float, end: float, of_node: list[Cards]) -> Iterator[tuple[float, float]]:
    """Yields the stretches of a range within which the cards stay the same."""
    changes = {moment for cards in of_node for moment in (cards.start, cards.end) if start < moment < end}
    return pairwise([start, *sorted(changes), end])


def _unseen(listed: nodes.Listed, start: float, end: float, ever: list[Cards]) -> list[Cards]:
    """Returns the cards that only Slurm tells of."""
    by_type = {kind: cards_of(kind, count) for kind, count in _gpus(listed.row.gres).items()}
    label, _ = listed.keys[-1]
    node_models = sorted({cards.model for cards in ever})
    return [
        Cards(label, model_choice.for_unmeasured(kind, node_models), start, end, number)
        for kind, number in by_type.items()
    ]


_gpus = lru_cache(maxsize=1024)(gpus)


def seconds(all_cards: list[Cards], edges: Floats) -> Floats:
    """Returns the GPU-seconds that some cards could have given between each two edges."""
    starts, ends, numbers = np.array([cards[2:] for cards in all_cards], float).reshape(-1, 3).T
    overlaps = np.diff(np.clip(edges, starts[:, None], ends[:, None]))
    return np.asarray(numbers @ overlaps)
