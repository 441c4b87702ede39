"""Lays a device's tracks onto one even grid of time."""

import numpy as np

from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track

MEANS = Channel.UTILIZATION  # the channels from here on are means; those before it, seconds


def weights(values: Floats) -> Floats:
    """The seconds behind each mean, for an array whose last two axes are channels × time."""
    seconds = np.where(np.isnan(values[..., MEANS:, :]), 0.0, values[..., Channel.SEEN, None, :])
    seconds[..., 0, :] = np.where(seconds[..., 0, :] > 0, values[..., Channel.MEASURED, :], 0.0)
    return seconds


def means(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The mean channels, weighted by time along an axis; NaN where nothing is known."""
    seconds = weights(values)
    time = seconds.sum(axis=axis)
    total = (np.where(seconds > 0, values[..., MEANS:, :], 0) * seconds).sum(axis=axis)
    return np.asarray(total / np.where(time > 0, time, np.nan))


class Grid:
    def __init__(self, first_minute: int, minutes: int, step: int) -> None:
        self.first_minute, self.minutes, self.step = first_minute, minutes, step
        self.sums = np.zeros((2 * len(Channel) - MEANS, -(-minutes // step)))

    def add(self, track: Track) -> None:
        offset = track.first_minute - self.first_minute
        begin, end = max(offset, 0), min(offset + track.values.shape[1], self.minutes)
        if begin >= end:
            return
        values = track.values[:, begin - offset : end - offset]
        seconds = weights(values)
        sums = np.concatenate([values[:MEANS], np.where(seconds > 0, values[MEANS:], 0) * seconds, seconds])
        if self.step > 1:
            sums = np.add.reduceat(sums, [0, *range(-begin % self.step or self.step, end - begin, self.step)], axis=1)
        self.sums[:, begin // self.step :][:, : sums.shape[1]] += sums

    def values(self) -> Floats:
        """Channels × buckets."""
        values, seconds = self.sums[: len(Channel)].copy(), self.sums[len(Channel) :]
        values[MEANS:] /= np.where(seconds > 0, seconds, np.nan)
        return values
