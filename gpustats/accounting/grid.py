"""Lays a device's tracks onto one even grid of time."""

import math

import numpy as np

from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track

MEANS = Channel.UTILIZATION  # the channels from here on are means; those before it, seconds


def weights(values: Floats) -> Floats:
    """Returns the seconds behind each mean, for an array whose last two axes are channels × time."""
    seconds = np.where(np.isnan(values[..., MEANS:, :]), 0.0, values[..., Channel.SEEN, None, :])
    # Utilization is a mean over the measured seconds alone.
    row = Channel.UTILIZATION - MEANS
    seconds[..., row, :] = np.where(seconds[..., row, :] > 0, values[..., Channel.MEASURED, :], 0.0)
    return seconds


def means(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """Returns the mean channels, weighted by time along an axis; NaN where nothing is known."""
    seconds = weights(values)
    time = seconds.sum(axis=axis)
    total = (np.where(seconds > 0, values[..., MEANS:, :], 0) * seconds).sum(axis=axis)
    return np.asarray(total / np.where(time > 0, time, np.nan))


def coarsened(values: Floats, buckets_per_point: int) -> Floats:
    """Adds neighbouring buckets together, in an array whose last two axes are channels × time."""
    firsts = np.arange(0, values.shape[-1], buckets_per_point)
    seconds = weights(values)
    time = np.add.reduceat(seconds, firsts, axis=-1)
    total = np.add.reduceat(np.where(seconds > 0, values[..., MEANS:, :], 0) * seconds, firsts, axis=-1)
    counted = np.add.reduceat(values[..., :MEANS, :], firsts, axis=-1)
    return np.concatenate([counted, total / np.where(time > 0, time, np.nan)], axis=-2)


class Grid:
    """Adds tracks up into buckets of `step` minutes."""

    def __init__(self, first_minute: int, minutes: int, step: int) -> None:
        self.first_minute = first_minute
        self.minutes = minutes
        self.step = step
        # A row for each channel's total, then a row for the seconds behind each mean.
        mean_count = len(Channel) - MEANS
        self.sums = np.zeros((len(Channel) + mean_count, math.ceil(minutes / step)))

    def add(self, track: Track) -> None:
        offset = track.first_minute - self.first_minute
        begin = max(offset, 0)
        end = min(offset + track.values.shape[1], self.minutes)
        if begin >= end:
            return
        values = track.values[:, begin - offset : end - offset]
        seconds = weights(values)
        weighted_means = np.where(seconds > 0, values[MEANS:], 0) * seconds
        sums = np.concatenate([values[:MEANS], weighted_means, seconds])
        first_bucket, minutes_into_bucket = divmod(begin, self.step)
        if self.step > 1:
            later_bucket_starts = range(self.step - minutes_into_bucket, end - begin, self.step)
            sums = np.add.reduceat(sums, [0, *later_bucket_starts], axis=1)
        self.sums[:, first_bucket : first_bucket + sums.shape[1]] += sums

    def values(self) -> Floats:
        """Returns channels × buckets, with NaN for a mean of which nothing is known."""
        values = self.sums[: len(Channel)].copy()
        seconds = self.sums[len(Channel) :]
        values[MEANS:] /= np.where(seconds > 0, seconds, np.nan)
        return values
