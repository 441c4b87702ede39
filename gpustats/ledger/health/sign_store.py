"""Moves signs between the database and `accounting`."""

from collections.abc import Collection
from typing import Any

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health.signs import LONGEST_ABSENCE_SECONDS, Kind, Place, Sign, replaced
from gpustats.accounting.health.spans import Span
from gpustats.ledger import bulk, models

COLUMNS = [*Place._fields, *Sign._fields[1:]]


def load(**filters: Any) -> dict[int, Sign]:
    """Returns the signs that match, by their id and in order of their start. `card_store` has all the stays."""
    rows = models.Sign.objects.filter(**filters).order_by("start", "end", "kind", "value", "card", "cluster", "node")
    signs = {}
    for sign_id, card, cluster, node, gpu, kind, *rest in rows.values_list("id", *COLUMNS):
        signs[sign_id] = Sign(Place(card, cluster, node, gpu), Kind(kind), *rest)
    return signs


def replace(kinds: Collection[Kind], found: list[Sign], read: Span, nodes: Collection[NodeKey]) -> None:
    """Stores the signs of a range, in place of those that these nodes had in it. Needs the ledger's lock."""
    reach = LONGEST_ABSENCE_SECONDS
    stored = load(kind__in=kinds, end__gte=read.start - reach, start__lte=read.end + reach)
    save(stored, replaced(stored.values(), found, read, nodes))


def save(stored: dict[int, Sign], wanted: set[Sign]) -> None:
    """Stores signs in place of some that `load` gave. Needs the ledger's lock."""
    for ids in bulk.batches(sign_id for sign_id, sign in stored.items() if sign not in wanted):
        models.Sign.objects.filter(id__in=ids).delete()
    rows = [(*sign.place, *sign[1:]) for sign in wanted.difference(stored.values())]
    bulk.write(models.Sign._meta.db_table, COLUMNS, rows)
