"""How long a sample holds.

Arrays are sorted by one integer key, owner << SHIFT | milliseconds, so that a whole cluster is handled at once.
"""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.samples import Floats, Ints, Mask

SHIFT = 32
TIME = (1 << SHIFT) - 1
TIMEOUT_INTERVALS = 2.5  # for which a reading waits for the next sample


def hold_ends(keys: Ints, interval: Ints) -> Ints:
    """For distinct, sorted keys: the key at which each sample stops holding."""
    following = np.append(keys[1:], np.iinfo(np.int64).max)[: len(keys)]
    return np.where(following - keys <= TIMEOUT_INTERVALS * interval, following, keys + interval)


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
