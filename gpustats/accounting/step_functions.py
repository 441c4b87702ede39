"""Works out how long each sample holds.

A key packs an owner (a source, device or card) and a time in milliseconds into one integer.
Keys sort by owner and then by time, so one sort or search serves a whole cluster.
"""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.samples import Floats, Ints, Mask

TIME_BITS = 32
LONGEST_TIME_MS = (1 << TIME_BITS) - 1
AFTER_ALL_KEYS = np.iinfo(np.int64).max
TIMEOUT_INTERVALS = 2.5  # for which a reading waits for the next sample


def to_keys(owner: Ints, time: Ints | int) -> Ints:
    return (owner << TIME_BITS) | time


def owner_of(keys: Ints) -> Ints:
    return keys >> TIME_BITS


def time_of(keys: Ints) -> Ints:
    return keys & LONGEST_TIME_MS


def hold_ends(keys: Ints, interval: Ints) -> Ints:
    """Returns the key at which each sample stops holding. The keys must be distinct and sorted.

    A sample holds until the next one. If that comes too late, it holds for one interval.
    """
    next_keys = np.append(keys[1:], AFTER_ALL_KEYS)[: len(keys)]
    is_in_time = next_keys - keys <= TIMEOUT_INTERVALS * interval
    return np.where(is_in_time, next_keys, keys + interval)


def firsts(keys: Ints) -> Mask:
    """Marks the first of each stretch of equal values."""
    marks = np.ones(len(keys), bool)
    marks[1:] = keys[1:] != keys[:-1]
    return marks


def distinct(keys: Ints) -> Ints:
    """Returns the keys sorted, each once."""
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
        """Returns the value that holds at each key; NaN where none does."""
        if not len(self.keys):
            return np.full(len(keys), np.nan)
        if np.array_equal(keys, self.keys):
            return self.values
        latest = np.searchsorted(self.keys, keys, "right") - 1
        still_holds = (latest >= 0) & (keys < self.ends[latest])
        return np.where(still_holds, self.values[latest], np.nan)
