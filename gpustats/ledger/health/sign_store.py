"""Moves signs between the database and `accounting`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health import spans
from gpustats.accounting.health.signs import EVENTS, LONGEST_ABSENCE_SECONDS, Kind, Place, Sign
from gpustats.accounting.health.spans import Span
from gpustats.ledger import bulk, models

COLUMNS = [*Place._fields, *Sign._fields[1:]]


def load(**filters: Any) -> dict[int, Sign]:
    """Returns the signs that match, by their id and in order of their start."""
    rows = models.Sign.objects.filter(**filters).order_by("start", "end", "kind", "value", "card", "cluster", "node")
    signs = {}
    for sign_id, card, cluster, node, gpu, kind, *rest in rows.values_list("id", *COLUMNS):
        signs[sign_id] = Sign(Place(card, cluster, node, gpu), Kind(kind), *rest)
    return signs


def replace(signs: Iterable[Sign], kinds: Collection[Kind], read: Span, nodes: Collection[NodeKey]) -> None:
    """Stores the signs of a range, in place of those that these nodes had in it. Needs the ledger's lock."""
    reach = LONGEST_ABSENCE_SECONDS
    stored = load(kind__in=kinds, end__gte=read.start - reach, start__lte=read.end + reach)
    wanted = list(signs)
    for sign in stored.values():
        wanted += _outside(sign, read) if (sign.place.cluster, sign.place.node) in nodes else [sign]
    joined = _joined(wanted)
    for ids in bulk.batches(sign_id for sign_id, sign in stored.items() if sign not in joined):
        models.Sign.objects.filter(id__in=ids).delete()
    rows = [(*sign.place, *sign[1:]) for sign in joined.difference(stored.values())]
    bulk.write(models.Sign._meta.db_table, COLUMNS, rows)


def _outside(sign: Sign, read: Span) -> list[Sign]:
    if sign.kind in EVENTS:
        return [] if read.start <= sign.start < read.end else [sign]
    return [sign._replace(start=start, end=end) for start, end in spans.without([sign.span], [read])]


def _joined(signs: list[Sign]) -> set[Sign]:
    result = set()
    alike = defaultdict(list)
    for sign in signs:
        if sign.kind in EVENTS:
            result.add(sign)
        else:
            alike[sign.place, sign.kind, sign.value].append(sign.span)
    for (place, kind, value), times in alike.items():
        gap = LONGEST_ABSENCE_SECONDS if kind == Kind.SEEN else 0
        result.update(Sign(place, kind, start, end, value) for start, end in spans.joined(times, gap))
    return result
