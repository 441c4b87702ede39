"""Moves measurements and timelines between the database and `accounting`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any

import orjson
from django.db.models import Max, Q

from gpustats.accounting import timeline
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.ledger import bulk, models

Tracks = dict[tuple[str, str, int], list[timeline.Track]]

COLUMNS = [field.name for field in fields(Measurement)]
SPANS = COLUMNS.index("spans")
_values = attrgetter(*COLUMNS)


def load(*conditions: Q, **filters: Any) -> list[Measurement]:
    found = [
        Measurement(*row) for row in models.Measurement.objects.filter(*conditions, **filters).values_list(*COLUMNS)
    ]
    for one in found:
        one.spans = orjson.loads(one.spans)  # type: ignore[arg-type]
    return found


def save(measurements: list[Measurement]) -> None:
    """Call with the ledger's lock held: it hands out ids."""
    new = [one for one in measurements if not one.id]
    if new:
        highest = models.Measurement.objects.aggregate(id=Max("id"))["id"] or 0
        for number, one in enumerate(new, highest + 1):
            one.id = number
    packed = (
        (*row[:SPANS], orjson.dumps(row[SPANS]).decode(), *row[SPANS + 1 :]) for row in map(_values, measurements)
    )
    bulk.write(models.Measurement._meta.db_table, COLUMNS, packed, key=["id"])


def tracks(nodes: Iterable[str], start: float, end: float) -> Tracks:
    """The timelines of the hours that a range touches, by cluster label, node and hour."""
    chunks = models.Timeline.objects.filter(node__in=set(nodes), start__gte=start // HOUR * HOUR, start__lt=end)
    found: Tracks = defaultdict(list)
    for cluster, node, since, data in chunks.order_by("start").values_list("cluster", "node", "start", "data"):
        found[cluster, node, since // HOUR * HOUR] += timeline.unpack(cluster, node, since, bytes(data))
    return found
