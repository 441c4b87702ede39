"""Where each model's GPU time went, with what was out of service and what was free while jobs waited."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from django.db.models import Min

from gpustats.accounting.health.spans import Span, joined
from gpustats.accounting.model_choice import ModelKeys
from gpustats.accounting.samples import Floats, Mask
from gpustats.ledger import capacity, node_models
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import NodesRead
from gpustats.ledger.supply import days, inventory, nodes
from gpustats.ledger.supply.inventory import Cards
from gpustats.ledger.supply.minutes import Figure
from jobs.models import Run

# These lie within the parts. `out_and_free` is the part of `out_of_service` that is in `free`; the rest is unmeasured.
LOSSES = ("out_of_service", "out_and_free", "free_while_waiting")


class ByModel(NamedTuple):
    """Each array has a value for each two edges."""

    seconds: dict[str, dict[str, Floats]]  # by model, and then by part or loss; a loss is 0 where it is unknown
    nodes_read_seconds: Floats  # for which Slurm's nodes were being read
    are_waits_known: Mask


def between(edges: Sequence[float], cluster: str | None = None, model: str | None = None) -> ByModel:
    """Returns the GPU-seconds between each two edges. Models are spelled as in usage. Call it within `one_state`."""
    moments = np.array(edges, float)
    label = None if cluster is None else nodes.label_of(cluster)
    names = nodes.Names()
    keys = node_models.model_keys()
    figures: dict[str, Floats] = defaultdict(lambda: np.zeros((len(Figure), len(edges) - 1)))
    for (its_label, name), sums in days.between(edges, names).items():
        if label in (None, its_label):
            figures[keys.key(name)] += sums
    cards = inventory.between(edges[0], edges[-1], names)
    installed = _by_key(cards.installed, label, keys)
    on_nodes_out = _by_key(cards.on_nodes_out, label, keys)

    seconds = {}
    known_keys = figures.keys() | installed.keys()
    for key in sorted(known_keys if model is None else keys.matching(model, known_keys)):
        could_give = inventory.seconds(installed[key], moments)
        if could_give.any() or figures[key].any():
            seconds[key] = _parts_and_losses(figures[key], could_give, inventory.seconds(on_nodes_out[key], moments))
    return ByModel(seconds, _nodes_read_seconds(moments, label, names), _are_waits_known(moments))


def _by_key(all_cards: list[Cards], label: str | None, keys: ModelKeys) -> dict[str, list[Cards]]:
    by_name = defaultdict(list)
    for cards in all_cards:
        if label in (None, cards.label):
            by_name[cards.model].append(cards)
    by_key: dict[str, list[Cards]] = defaultdict(list)
    for name, of_name in by_name.items():
        by_key[keys.key(name)] += of_name
    return by_key


def _parts_and_losses(figures: Floats, could_give: Floats, on_nodes_out: Floats) -> dict[str, Floats]:
    measured = figures[: len(capacity.PARTS)]
    unmeasured = np.maximum(could_give - measured.sum(axis=0), 0)
    out_and_free = figures[Figure.FREE_ON_NODES_OUT]
    out_and_unmeasured = np.clip(on_nodes_out - figures[Figure.TAKEN_ON_NODES_OUT] - out_and_free, 0, unmeasured)
    return dict(zip(capacity.PARTS, measured, strict=True)) | {
        "unmeasured": unmeasured,
        "out_of_service": out_and_free + out_and_unmeasured,
        "out_and_free": out_and_free,
        "free_while_waiting": figures[Figure.FREE_WHILE_WAITING],
    }


def _nodes_read_seconds(edges: Floats, label: str | None, names: nodes.Names) -> Floats:
    spans = []
    for cluster, start, end in NodesRead.objects.values_list("cluster", "start", "end"):
        if names.label(cluster) is not None and label in (None, names.label(cluster)):
            spans.append(Span(start, end + nodes.LAST_WORD_SECONDS))
    seconds = np.zeros(len(edges) - 1)
    for span in joined(spans):
        seconds += np.diff(np.clip(edges, *span))
    return seconds


def _are_waits_known(edges: Floats) -> Mask:
    """Marks the buckets that Slurm's records reach."""
    first = Run.objects.filter(has_gpus=True).aggregate(first=Min("submit"))["first"]
    until = slurm.read_until()
    if first is None or until is None:
        return np.zeros(len(edges) - 1, bool)
    return np.asarray((edges[1:] > first) & (edges[:-1] < until))
