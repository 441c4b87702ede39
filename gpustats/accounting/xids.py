"""Finds the moments of XID errors in a metric that holds only the last error's code."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustats.accounting.devices import Device
from gpustats.accounting.samples import CEILINGS, Ints, Mask, Metric
from gpustats.accounting.step_functions import SHIFT, TIME, TIMEOUT_INTERVALS, distinct

# A code whose series was missing for less than this is still the old error.
REMEMBERED_MS = 600_000
# A series that appears is an error only on a device that has been reporting for this long.
REPORTING_MS = 45_000
CODES = CEILINGS[Metric.XID] + 1
NEVER = TIME  # as an age


class Xid(NamedTuple):
    device: Device
    time: float
    code: int


@dataclass(frozen=True)
class XidSamples:
    """Parallel arrays of the valid samples. Times and intervals are in milliseconds."""

    device: Ints
    time: Ints
    code: Ints
    interval: Ints


@dataclass(frozen=True)
class Reporting:
    """When devices had readings, as parallel arrays."""

    device: Ints
    start: Ints
    end: Ints


def find_xids(
    samples: XidSamples, reporting: Reporting, devices: list[Device], card_of_device: Ints, origin: int
) -> list[Xid]:
    """The samples at which a code changed, or first appeared on a device that was already reporting."""
    errors = np.flatnonzero(samples.code > 0)
    if not len(errors):
        return []
    device, time, code = samples.device[errors], samples.time[errors], samples.code[errors]
    interval = samples.interval[errors]
    is_instance = np.array([bool(each.instance) for each in devices])[device]
    card = card_of_device[device]

    sample_age = _age(samples.device << SHIFT | samples.time, device << SHIFT | time)
    code_keys = (device * CODES + code) << SHIFT | time
    code_age = _age(code_keys, code_keys)
    # Replicas take turns, and one may still have the old code when the other has the new.
    has_changed = (code_age > sample_age) & (code_age > 1.5 * interval)

    has_appeared = sample_age > np.maximum(REMEMBERED_MS, TIMEOUT_INTERVALS * interval)
    has_appeared &= np.where(
        is_instance,
        _was_reporting(reporting.device, reporting, device, time),
        _was_reporting(card_of_device[reporting.device], reporting, card, time),
    )

    # Where the card's series repeats an instance's, the error is the instance's.
    card_code_keys = (card * CODES + code) << SHIFT | time
    is_repeat = ~is_instance & (_age(card_code_keys[is_instance], card_code_keys + 1) <= REMEMBERED_MS)

    events = np.flatnonzero((has_changed | has_appeared) & ~is_repeat)
    xids = [Xid(devices[device[index]], (origin + int(time[index])) / 1000, int(code[index])) for index in events]
    return sorted(set(xids))


def _age(sample_keys: Ints, keys: Ints) -> Ints:
    """The time from the same owner's last sample before each key; NEVER if there is none."""
    earlier = np.append(-1, distinct(sample_keys))
    previous = earlier[np.searchsorted(earlier, keys) - 1]
    return np.where(previous >> SHIFT == keys >> SHIFT, keys - previous, NEVER)


def _was_reporting(owner_of_reading: Ints, reporting: Reporting, owner: Ints, time: Ints) -> Mask:
    """Whether each owner had a reading just before the time, and REPORTING_MS before it."""
    starts = np.append(-1, owner_of_reading << SHIFT | reporting.start)
    ends = np.append(-1, owner_of_reading << SHIFT | reporting.end)
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])

    def had_reading(keys: Ints) -> Mask:
        return np.asarray(keys < reach[np.searchsorted(starts, keys, "right") - 1])

    keys = owner << SHIFT | time
    return had_reading(keys - 1) & had_reading(keys - REPORTING_MS)
