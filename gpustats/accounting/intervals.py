"""Works out the scrape interval at each sample from the samples' spacing."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.samples import Ints, Mask
from gpustats.accounting.step_functions import SHIFT, TIME, TIMEOUT_INTERVALS, distinct, firsts

DEFAULT_INTERVAL_MS = 30_000
LONGEST_INTERVAL_MS = 900_000
# With fewer than three spacings to go by, a longer one is more likely an outage than the interval.
LONGEST_UNCONFIRMED_MS = 301_000
JITTER = 0.1  # spacings that differ by less than this part are the same


@dataclass(frozen=True)
class Intervals:
    """The scrape interval of every source, in milliseconds. Keys are source << SHIFT | time."""

    usual: Ints  # by source
    is_guessed: Mask  # by source: nothing shows its interval
    varies: Mask  # by source
    varying_keys: Ints  # the samples of the sources whose interval varies
    varying_intervals: Ints
    # Gaps that are too near the first or last sample to tell an outage from another interval.
    unclear_starts: Ints
    unclear_ends: Ints

    def at(self, keys: Ints) -> Ints:
        """The interval in force at each key."""
        source = keys >> SHIFT
        interval: Ints = self.usual[source]
        if len(self.varying_keys):
            chosen = np.flatnonzero(self.varies[source])
            latest = np.searchsorted(self.varying_keys, keys[chosen], "right") - 1
            source_start = np.searchsorted(self.varying_keys, source[chosen] << SHIFT)
            interval[chosen] = self.varying_intervals[np.maximum(latest, source_start)]
        return interval


def find_intervals(keys: Ints, device_of_source: Ints) -> Intervals:
    """Finds each source's usual interval, and the samples at which another one was in force."""
    keys = distinct(keys)
    source = keys >> SHIFT
    usual = _usual_intervals(keys, device_of_source)
    is_guessed = usual == 0
    usual[is_guessed] = DEFAULT_INTERVAL_MS

    interval = _local_intervals(keys)
    interval = np.where(interval > 0, interval, usual[source])
    # Each job is a source of its own, and a short one has too few samples to show a longer interval.
    device_keys = device_of_source[source] << SHIFT | keys & TIME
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
        unclear_starts=moments[unclear] & TIME,
        unclear_ends=moments[unclear + 1] & TIME,
    )


def _usual_intervals(keys: Ints, device_of_source: Ints) -> Ints:
    """Each source's median spacing, or 0 if nothing shows it. A source with too few samples borrows its device's."""
    within = keys[1:] >> SHIFT == keys[:-1] >> SHIFT
    source, spacing = keys[1:][within] >> SHIFT, np.diff(keys)[within]
    median, count = _lower_quantiles(source, spacing, len(device_of_source))
    # Two replicas that write to one series make short and long spacings alternate; pairs of them are regular.
    paired = source[1:] == source[:-1]
    pairs, _ = _lower_quantiles(source[1:][paired], (spacing[1:] + spacing[:-1])[paired], len(median), parts=8)
    median = np.where((count >= 5) & (pairs > 3 * median), pairs // 2, median)
    pooled, pooled_count = _lower_quantiles(device_of_source[source], spacing, int(device_of_source.max()) + 1)
    limit = np.where(pooled_count >= 3, LONGEST_INTERVAL_MS, LONGEST_UNCONFIRMED_MS)
    pooled = np.where((pooled_count > 0) & (pooled <= limit), pooled, 0)
    return np.where((count >= 3) & (median <= LONGEST_INTERVAL_MS), median, pooled[device_of_source])


def _lower_quantiles(group: Ints, values: Ints, groups: int, parts: int = 2) -> tuple[Ints, Ints]:
    """Each group's median, or the first of some other number of parts, and its size."""
    counts = np.bincount(group, minlength=groups)
    ordered = np.append(np.sort(group << SHIFT | values) & TIME, 0)
    return ordered[np.cumsum(counts) - counts + np.maximum(counts - 1, 0) // parts], counts


def _local_intervals(keys: Ints) -> Ints:
    """The interval that three like spacings in a row last showed, at each sorted key; 0 before they first do."""
    spacing = np.append(np.diff(keys), TIME)[: len(keys)]  # very long from one owner to the next
    middle = spacing[1:-1]
    is_regular = _are_alike(spacing[:-2], middle) & _are_alike(spacing[2:], middle) & (middle <= LONGEST_INTERVAL_MS)
    shown = np.zeros(len(keys), np.int64)
    shown[:-2] = np.where(is_regular, middle, 0)

    is_known = (shown > 0) | firsts(keys >> SHIFT)
    interval = shown[np.maximum.accumulate(np.arange(len(keys)) * is_known)]

    # The gap at a change can be as long as the old and the new interval together.
    old, new = interval[:-1], shown[1:]
    leads_to_longer = (new > old) & (spacing[:-1] <= TIMEOUT_INTERVALS * old + new)
    interval[:-1] = np.where(leads_to_longer, new, old)
    return interval


def _are_alike(spacing: Ints, other: Ints) -> Mask:
    return np.asarray(np.abs(spacing - other) <= JITTER * other)


def _unclear_gaps(moments: Ints, interval: Ints) -> Ints:
    """The indices of the moments before a gap that is among its device's first or last three spacings."""
    spacing = np.diff(moments)
    gaps = np.flatnonzero((spacing > TIMEOUT_INTERVALS * interval[:-1]) & (spacing <= LONGEST_INTERVAL_MS))
    device = moments[gaps] >> SHIFT
    spacings_before = gaps - np.searchsorted(moments, device << SHIFT)
    spacings_after = np.searchsorted(moments, (device + 1) << SHIFT) - gaps - 2
    return gaps[(spacings_before < 3) | (spacings_after < 3)]
