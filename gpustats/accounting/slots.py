"""Cuts readings into slots: stretches within one minute in which nothing on a card changes."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.readings import Readings
from gpustats.accounting.samples import Floats, Ints
from gpustats.accounting.step_functions import SHIFT, TIME, distinct


@dataclass(frozen=True)
class Slots:
    """Parallel arrays, in device and time order."""

    reading: Ints
    start: Ints
    end: Ints
    fraction: Floats  # of the card


def to_slots(readings: Readings, start: int, end: int) -> Slots:
    """The slots between two times, in milliseconds after the readings' origin, which is on a whole minute."""
    inside = np.flatnonzero((readings.end > start) & (readings.start < end))
    card = readings.card_of_device[readings.device[inside]] << SHIFT
    opens = card | np.maximum(readings.start[inside], start)
    closes = card | np.minimum(readings.end[inside], end)
    minutes = np.arange(start // 60_000 * 60_000, end, 60_000)
    edges = distinct(np.concatenate([opens, closes, (distinct(card)[:, None] | minutes).ravel()]))

    first = np.searchsorted(edges, opens)
    counts = np.searchsorted(edges, closes) - first
    reading = np.repeat(inside, counts)
    edge = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(len(reading))

    device = readings.device[reading]
    fraction = np.array([one.fraction for one in readings.devices])[device]
    is_instance = np.array([bool(one.instance) for one in readings.devices])[device]
    # A card does not count beside its instances, and two layouts that overlap at a reconfiguration split the card.
    partitioned = np.bincount(edge, is_instance, len(edges)) > 0
    keep = is_instance | ~partitioned[edge]
    reading, edge, fraction = reading[keep], edge[keep], fraction[keep]
    fraction = fraction / np.maximum(np.bincount(edge, fraction, len(edges)), 1)[edge]
    return Slots(reading, edges[edge] & TIME, edges[edge + 1] & TIME, fraction)
