"""Works out the scrape interval at each sample from the samples' spacing."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.samples import Ints, Mask
from gpustats.accounting.step_functions import (
    LONGEST_TIME_MS,
    TIMEOUT_INTERVALS,
    distinct,
    firsts,
    owner_of,
    time_of,
    to_keys,
)

DEFAULT_INTERVAL_MS = 30_000
LONGEST_INTERVAL_MS = 900_000
CONFIRMING_SPACINGS = 3
# With fewer spacings to go by, a longer one than this is more likely an outage than the interval.
LONGEST_UNCONFIRMED_MS = 301_000
JITTER_PART = 0.1  # spacings that differ by less than this part are the same


@dataclass(frozen=True)
class Intervals:
    """The scrape interval of every source, in milliseconds. The owner of each key is a source."""

    usual: Ints  # by source
    is_guessed: Mask  # by source: nothing shows its interval
    varies: Mask  # by source
    varying_keys: Ints  # the samples of the sources whose interval varies
    varying_intervals: Ints
    # Gaps that are too near the first or last sample to tell an outage from another interval.
    unclear_starts: Ints
    unclear_ends: Ints

    def at(self, keys: Ints) -> Ints:
        """Returns the interval in force at each key."""
        source = owner_of(keys)
        interval: Ints = self.usual[source]
        if len(self.varying_keys):
            chosen = np.flatnonzero(self.varies[source])
            latest = np.searchsorted(self.varying_keys, keys[chosen], "right") - 1
            source_start = np.searchsorted(self.varying_keys, to_keys(source[chosen], 0))
            interval[chosen] = self.varying_intervals[np.maximum(latest, source_start)]
        return interval


def find_intervals(keys: Ints, device_of_source: Ints) -> Intervals:
    """Finds each source's usual interval, and the samples at which another one was in force."""
    keys = distinct(keys)
    source = owner_of(keys)
    usual = _usual_intervals(keys, device_of_source)
    is_guessed = usual == 0
    usual[is_guessed] = DEFAULT_INTERVAL_MS

    interval = _local_intervals(keys)
    interval = np.where(interval > 0, interval, usual[source])
    # Each job is a source of its own, and a short one has too few samples to show a longer interval.
    device_keys = to_keys(device_of_source[source], time_of(keys))
    moments = distinct(device_keys)
    moment_of_sample = np.searchsorted(moments, device_keys)
    interval = np.maximum(interval, _local_intervals(moments)[moment_of_sample])

    is_usual = _are_alike(interval, usual[source])
    interval = np.where(is_usual, usual[source], interval)
    varies = np.bincount(source[~is_usual], minlength=len(usual)) > 0

    moment_intervals = np.zeros(len(moments), np.int64)
    np.maximum.at(moment_intervals, moment_of_sample, interval)
    unclear = _unclear_gaps(moments, moment_intervals)
    return Intervals(
        usual=usual,
        is_guessed=is_guessed,
        varies=varies,
        varying_keys=keys[varies[source]],
        varying_intervals=interval[varies[source]],
        unclear_starts=time_of(moments[unclear]),
        unclear_ends=time_of(moments[unclear + 1]),
    )


def _usual_intervals(keys: Ints, device_of_source: Ints) -> Ints:
    """Returns each source's median spacing, or 0 if nothing shows it. One with too few samples borrows its device's."""
    source_of_key = owner_of(keys)
    is_same_source = source_of_key[1:] == source_of_key[:-1]
    source = source_of_key[1:][is_same_source]
    spacing = np.diff(keys)[is_same_source]

    median, count = _source_medians(source, spacing, len(device_of_source))
    device_median = _device_medians(device_of_source[source], spacing, int(device_of_source.max()) + 1)
    is_confirmed = (count >= CONFIRMING_SPACINGS) & (median <= LONGEST_INTERVAL_MS)
    return np.where(is_confirmed, median, device_median[device_of_source])


def _source_medians(source: Ints, spacing: Ints, sources: int) -> tuple[Ints, Ints]:
    """Returns each source's median spacing, and its number of spacings."""
    median, count = _lower_quantiles(source, spacing, sources)
    # Two replicas that write to one series make short and long spacings alternate; pairs of them are regular.
    is_pair = source[1:] == source[:-1]
    pair_spacing = (spacing[1:] + spacing[:-1])[is_pair]
    short_pair, _ = _lower_quantiles(source[1:][is_pair], pair_spacing, sources, parts=8)
    alternates = (count >= 5) & (short_pair > 3 * median)
    return np.where(alternates, short_pair // 2, median), count


def _device_medians(device: Ints, spacing: Ints, devices: int) -> Ints:
    """Returns the median spacing of all of each device's sources; 0 if there is none, or it is too long to believe."""
    median, count = _lower_quantiles(device, spacing, devices)
    longest = np.where(count >= CONFIRMING_SPACINGS, LONGEST_INTERVAL_MS, LONGEST_UNCONFIRMED_MS)
    return np.where((count > 0) & (median <= longest), median, 0)


def _lower_quantiles(group: Ints, values: Ints, groups: int, parts: int = 2) -> tuple[Ints, Ints]:
    """Returns the value 1/`parts` of the way up each group (by default its median), and the group's size."""
    counts = np.bincount(group, minlength=groups)
    ordered = time_of(np.sort(to_keys(group, values)))
    ordered = np.append(ordered, 0)  # for empty groups at the end to point at
    group_starts = np.cumsum(counts) - counts
    rank = np.maximum(counts - 1, 0) // parts
    return ordered[group_starts + rank], counts


def _local_intervals(keys: Ints) -> Ints:
    """Returns, at each sorted key, the interval that three like spacings in a row last showed; 0 before they do."""
    spacing = np.append(np.diff(keys), LONGEST_TIME_MS)[: len(keys)]  # very long from one owner to the next
    middle = spacing[1:-1]
    is_regular = _are_alike(spacing[:-2], middle) & _are_alike(spacing[2:], middle) & (middle <= LONGEST_INTERVAL_MS)
    shown = np.zeros(len(keys), np.int64)
    shown[:-2] = np.where(is_regular, middle, 0)

    # Carry each shown interval forward, but not on to the next owner.
    is_known = (shown > 0) | firsts(owner_of(keys))
    last_known = np.maximum.accumulate(np.arange(len(keys)) * is_known)
    interval = shown[last_known]

    # The gap at a change can be as long as the old and the new interval together.
    old = interval[:-1]
    new = shown[1:]
    leads_to_longer = (new > old) & (spacing[:-1] <= TIMEOUT_INTERVALS * old + new)
    interval[:-1] = np.where(leads_to_longer, new, old)
    return interval


def _are_alike(spacing: Ints, other: Ints) -> Mask:
    return np.asarray(np.abs(spacing - other) <= JITTER_PART * other)


def _unclear_gaps(moments: Ints, interval: Ints) -> Ints:
    """Returns the indices of the moments before a gap that is among its device's first or last three spacings."""
    spacing = np.diff(moments)
    gaps = np.flatnonzero((spacing > TIMEOUT_INTERVALS * interval[:-1]) & (spacing <= LONGEST_INTERVAL_MS))
    device = owner_of(moments[gaps])
    spacings_before = gaps - np.searchsorted(moments, to_keys(device, 0))
    spacings_after = np.searchsorted(moments, to_keys(device + 1, 0)) - gaps - 2
    return gaps[(spacings_before < CONFIRMING_SPACINGS) | (spacings_after < CONFIRMING_SPACINGS)]
