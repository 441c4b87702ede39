"""Finds the moments of XID errors in a metric that holds only the last error's code."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustats.accounting.devices import Device
from gpustats.accounting.samples import CEILINGS, Ints, Mask, Metric
from gpustats.accounting.step_functions import LONGEST_TIME_MS, TIMEOUT_INTERVALS, distinct, owner_of, to_keys

# A code whose series was missing for less than this is still the old error.
CODE_REMEMBERED_MS = 600_000
# A series that appears is an error only on a device that has been reporting for this long.
LEAST_REPORTING_MS = 45_000
CODE_COUNT = CEILINGS[Metric.XID] + 1
NEVER_MS = LONGEST_TIME_MS  # the age of what has not happened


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
    """Returns the samples at which a code changed, or first appeared on a device that was already reporting."""
    errors = np.flatnonzero(samples.code > 0)
    if not len(errors):
        return []
    device = samples.device[errors]
    time = samples.time[errors]
    code = samples.code[errors]
    interval = samples.interval[errors]
    is_instance = np.array([bool(each.instance) for each in devices])[device]
    card = card_of_device[device]

    sample_age = _age(to_keys(samples.device, samples.time), to_keys(device, time))
    code_keys = to_keys(device * CODE_COUNT + code, time)
    code_age = _age(code_keys, code_keys)
    # Replicas take turns, and one may still have the old code when the other has the new.
    has_changed = (code_age > sample_age) & (code_age > 1.5 * interval)

    was_missing = sample_age > np.maximum(CODE_REMEMBERED_MS, TIMEOUT_INTERVALS * interval)
    device_was_reporting = _was_reporting(reporting.device, reporting, device, time)
    card_was_reporting = _was_reporting(card_of_device[reporting.device], reporting, card, time)
    has_appeared = was_missing & np.where(is_instance, device_was_reporting, card_was_reporting)

    # Where the card's series repeats an instance's, the error is the instance's.
    card_code_keys = to_keys(card * CODE_COUNT + code, time)
    age_on_instances = _age(card_code_keys[is_instance], card_code_keys + 1)  # + 1 includes the same moment
    is_repeat = ~is_instance & (age_on_instances <= CODE_REMEMBERED_MS)

    xids = set()
    for index in np.flatnonzero((has_changed | has_appeared) & ~is_repeat):
        epoch_seconds = (origin + int(time[index])) / 1000
        xids.add(Xid(devices[device[index]], epoch_seconds, int(code[index])))
    return sorted(xids)


def _age(sample_keys: Ints, keys: Ints) -> Ints:
    """Returns the time from the same owner's last sample before each key; NEVER_MS if there is none."""
    earlier = np.append(-1, distinct(sample_keys))
    previous = earlier[np.searchsorted(earlier, keys) - 1]
    return np.where(owner_of(previous) == owner_of(keys), keys - previous, NEVER_MS)


def _was_reporting(owner_of_reading: Ints, reporting: Reporting, owner: Ints, time: Ints) -> Mask:
    """Whether each owner had a reading just before the time, and LEAST_REPORTING_MS before it."""
    starts = np.append(-1, to_keys(owner_of_reading, reporting.start))
    ends = np.append(-1, to_keys(owner_of_reading, reporting.end))
    order = np.argsort(starts, kind="stable")
    starts = starts[order]
    latest_end = np.maximum.accumulate(ends[order])

    def had_reading(keys: Ints) -> Mask:
        last_started = np.searchsorted(starts, keys, "right") - 1
        return np.asarray(keys < latest_end[last_started])

    keys = to_keys(owner, time)
    return had_reading(keys - 1) & had_reading(keys - LEAST_REPORTING_MS)
