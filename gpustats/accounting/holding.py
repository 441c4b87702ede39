"""How long a sample holds.

Arrays are sorted by one integer key, owner << SHIFT | milliseconds, so that a whole cluster is handled at once.
"""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.samples import Floats, Ints, Mask

SHIFT = 32
TIME = (1 << SHIFT) - 1
PATIENCE = 2.5  # intervals that a reading waits for the next sample
DEFAULT_INTERVAL = 30_000
LONGEST_INTERVAL = 900_000
# With fewer than three spacings to go by, a longer one is more likely an outage than the interval.
LONGEST_UNCONFIRMED = 301_000


def intervals(keys: Ints, device_of_source: Ints) -> Ints:
    """Each source's usual spacing, or 0 if nothing shows it. A source with too few samples borrows its device's."""
    keys = distinct(keys)
    within = keys[1:] >> SHIFT == keys[:-1] >> SHIFT
    source, spacing = keys[1:][within] >> SHIFT, np.diff(keys)[within]
    own, own_count = _lower_quantiles(source, spacing, len(device_of_source))
    # Two replicas that write to one series make short and long spacings alternate; pairs of them are regular.
    paired = source[1:] == source[:-1]
    pairs, _ = _lower_quantiles(source[1:][paired], (spacing[1:] + spacing[:-1])[paired], len(own), parts=8)
    own = np.where((own_count >= 5) & (pairs > 3 * own), pairs // 2, own)
    pooled, pooled_count = _lower_quantiles(device_of_source[source], spacing, int(device_of_source.max()) + 1)
    limit = np.where(pooled_count >= 3, LONGEST_INTERVAL, LONGEST_UNCONFIRMED)
    pooled = np.where((pooled_count > 0) & (pooled <= limit), pooled, 0)
    return np.where((own_count >= 3) & (own <= LONGEST_INTERVAL), own, pooled[device_of_source])


def _lower_quantiles(group: Ints, values: Ints, groups: int, parts: int = 2) -> tuple[Ints, Ints]:
    """Each group's median, or the first of some other number of parts, and its size."""
    counts = np.bincount(group, minlength=groups)
    ordered = np.append(np.sort(group << SHIFT | values) & TIME, 0)
    return ordered[np.cumsum(counts) - counts + np.maximum(counts - 1, 0) // parts], counts


def hold_ends(keys: Ints, interval: Ints) -> Ints:
    """For distinct, sorted keys: the key at which each sample stops holding."""
    following = np.append(keys[1:], np.iinfo(np.int64).max)[: len(keys)]
    return np.where(following - keys <= PATIENCE * interval, following, keys + interval)


def firsts(keys: Ints) -> Mask:
    """Marks the first of each stretch of equal values."""
    marks = np.ones(len(keys), bool)
    marks[1:] = keys[1:] != keys[:-1]
    return marks


def distinct(keys: Ints) -> Ints:
    ordered = np.sort(keys, kind="stable")  # quick on the long sorted stretches that series are
    return ordered[firsts(ordered)]


@dataclass(frozen=True)
class Steps:
    """One metric of every owner, as a step function of time."""

    keys: Ints
    ends: Ints
    values: Floats

    @staticmethod
    def of(keys: Ints, values: Floats, interval: Ints) -> "Steps":
        order = np.argsort(keys * 2 + np.isnan(values), kind="stable")  # of two at one moment, a valid one wins
        order = order[firsts(keys[order])]
        return Steps(keys[order], hold_ends(keys[order], interval[order]), values[order])

    def at(self, keys: Ints) -> Floats:
        if not len(self.keys):
            return np.full(len(keys), np.nan)
        if np.array_equal(keys, self.keys):
            return self.values
        found = np.searchsorted(self.keys, keys, "right") - 1
        return np.where((found >= 0) & (keys < self.ends[found]), self.values[found], np.nan)
