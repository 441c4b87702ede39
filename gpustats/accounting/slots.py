"""Cuts readings into slots: stretches within one minute in which nothing on a card changes."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.readings import Readings
from gpustats.accounting.samples import Floats, Ints
from gpustats.accounting.step_functions import distinct, time_of, to_keys

MINUTE_MS = 60_000


@dataclass(frozen=True)
class Slots:
    """Parallel arrays, in device and time order."""

    reading: Ints
    start: Ints
    end: Ints
    seconds: Floats
    fraction: Floats  # of the card


def to_slots(readings: Readings, start: int, end: int) -> Slots:
    """Returns the slots between two times, in milliseconds after the readings' origin, which is on a whole minute."""
    inside = np.flatnonzero((readings.end > start) & (readings.start < end))
    card = readings.card_of_device[readings.device[inside]]
    start_keys = to_keys(card, np.maximum(readings.start[inside], start))
    end_keys = to_keys(card, np.minimum(readings.end[inside], end))

    # A card is cut at every minute, and wherever a reading of any of its devices starts or ends.
    minutes = np.arange(start // MINUTE_MS * MINUTE_MS, end, MINUTE_MS)
    minute_keys = to_keys(distinct(card)[:, None], minutes).ravel()
    cuts = distinct(np.concatenate([start_keys, end_keys, minute_keys]))

    # A reading gets a slot for each cut from its start up to its end.
    first_cut = np.searchsorted(cuts, start_keys)
    slot_counts = np.searchsorted(cuts, end_keys) - first_cut
    first_slot = np.cumsum(slot_counts) - slot_counts
    reading = np.repeat(inside, slot_counts)
    cut = np.repeat(first_cut - first_slot, slot_counts) + np.arange(len(reading))

    # A card does not count beside its instances.
    is_instance = np.array([bool(device.instance) for device in readings.devices])[readings.device[reading]]
    has_instances = np.bincount(cut, is_instance, len(cuts)) > 0
    is_kept = is_instance | ~has_instances[cut]
    reading = reading[is_kept]
    cut = cut[is_kept]

    # Two layouts that overlap at a reconfiguration split the card between them.
    fraction = np.array([device.fraction for device in readings.devices])[readings.device[reading]]
    claimed_cards = np.bincount(cut, fraction, len(cuts))
    fraction = fraction / np.maximum(claimed_cards, 1)[cut]

    starts = time_of(cuts[cut])
    ends = time_of(cuts[cut + 1])
    return Slots(reading=reading, start=starts, end=ends, seconds=(ends - starts) / 1000, fraction=fraction)
