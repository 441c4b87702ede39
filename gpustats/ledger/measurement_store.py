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
PLAIN_COLUMNS = [name for name in COLUMNS if name != "spans"]  # which is stored as JSON
_plain_values = attrgetter(*PLAIN_COLUMNS)


def load(*conditions: Q, **filters: Any) -> list[Measurement]:
    """Returns the measurements that match, given as to `QuerySet.filter`."""
    measurements = []
    for row in models.Measurement.objects.filter(*conditions, **filters).values_list(*COLUMNS):
        measurement = Measurement(*row)
        measurement.spans = orjson.loads(measurement.spans)  # type: ignore[arg-type]
        measurements.append(measurement)
    return measurements


def save(measurements: list[Measurement]) -> None:
    """Writes measurements, and gives the new ones an id. Needs the ledger's lock."""
    _give_ids([measurement for measurement in measurements if not measurement.id])
    bulk.write(models.Measurement._meta.db_table, ["spans", *PLAIN_COLUMNS], map(_row, measurements), key=["id"])


def _give_ids(measurements: list[Measurement]) -> None:
    if not measurements:
        return
    highest_id = models.Measurement.objects.aggregate(id=Max("id"))["id"] or 0
    for new_id, measurement in enumerate(measurements, start=highest_id + 1):
        measurement.id = new_id


def _row(measurement: Measurement) -> tuple[Any, ...]:
    return orjson.dumps(measurement.spans).decode(), *_plain_values(measurement)


def tracks(nodes: Iterable[str], start: float, end: float) -> Tracks:
    """Returns the timelines of the hours that a range touches, by cluster label, node and hour."""
    timelines = models.Timeline.objects.filter(node__in=set(nodes), start__gte=start // HOUR * HOUR, start__lt=end)
    tracks_by_hour: Tracks = defaultdict(list)
    for cluster, node, since, data in timelines.order_by("start").values_list("cluster", "node", "start", "data"):
        hour = since // HOUR * HOUR
        tracks_by_hour[cluster, node, hour] += timeline.unpack(cluster, node, since, bytes(data))
    return tracks_by_hour
