"""Adds slots up by track and minute, for the timelines and the fleet's capacity."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.readings import Readings
from gpustats.accounting.samples import Floats, Ints, or_zero
from gpustats.accounting.slots import MINUTE_MS, Slots
from gpustats.accounting.timeline import Channel, TrackHead


@dataclass(frozen=True)
class TrackMinutes:
    """The tracks that have slots, in device order."""

    heads: list[TrackHead]
    values: Floats  # tracks × channels × minutes
    capacity: Floats  # tracks × the four parts of NodeWindow.capacity × minutes


@dataclass(frozen=True)
class _Table:
    """A table of tracks × minutes. Its methods take one value for each slot."""

    tracks: int
    minutes: int
    cell_of_slot: Ints
    slot_seconds: Floats

    def total(self, values: Floats) -> Floats:
        totals = np.bincount(self.cell_of_slot, values, self.tracks * self.minutes)
        return totals.reshape(self.tracks, self.minutes).astype(np.float64)

    def mean(self, values: Floats) -> Floats:
        """Returns each cell's mean, weighted by time; NaN where no value is known."""
        weighted = self.total(or_zero(values) * self.slot_seconds)
        seconds = self.total(~np.isnan(values) * self.slot_seconds)
        return weighted / np.where(seconds > 0, seconds, np.nan)


def sum_by_minute(readings: Readings, slots: Slots, first_minute: int, minutes: int) -> TrackMinutes:
    """Returns what each track did in each minute. `first_minute` counts from the epoch."""
    tracks, row_of_slot = np.unique(readings.track[slots.reading], return_inverse=True)
    column_of_slot = (slots.start + readings.origin) // MINUTE_MS - first_minute
    table = _Table(len(tracks), minutes, row_of_slot * minutes + column_of_slot, slots.seconds)
    heads = _heads(readings, slots, tracks, row_of_slot)
    utilization = readings.utilization[slots.reading]
    return TrackMinutes(
        heads=heads,
        values=_channels(table, readings, slots, utilization),
        capacity=_capacity(table, heads, slots, utilization),
    )


def _heads(readings: Readings, slots: Slots, tracks: Ints, row_of_slot: Ints) -> list[TrackHead]:
    most_memory_mib = np.zeros(len(tracks))
    np.fmax.at(most_memory_mib, row_of_slot, readings.memory_mib[slots.reading])
    heads = []
    for track, memory_mib in zip(tracks.tolist(), most_memory_mib.tolist(), strict=True):
        device, job_ids = readings.tracks[track]
        heads.append(TrackHead(device, job_ids, round(memory_mib) or None))
    return heads


def _channels(table: _Table, readings: Readings, slots: Slots, utilization: Floats) -> Floats:
    channels = {
        Channel.SEEN: table.total(slots.seconds),
        Channel.MEASURED: table.total(slots.seconds * ~np.isnan(utilization)),
        Channel.IDLE: table.total(slots.seconds * (utilization < IDLE_BELOW)),
        Channel.UTILIZATION: table.mean(utilization),
        Channel.MEMORY: table.mean(readings.memory[slots.reading]),
        Channel.POWER: table.mean(readings.power[slots.reading]),
        Channel.TEMPERATURE: table.mean(readings.temperature[slots.reading]),
        Channel.TENSOR: table.mean(readings.tensor[slots.reading]),
    }
    return np.stack([channels[channel] for channel in Channel], axis=1)


def _capacity(table: _Table, heads: list[TrackHead], slots: Slots, utilization: Floats) -> Floats:
    """Splits the measured GPU-seconds by whether a job held the device, and whether it worked."""
    measured = table.total(slots.seconds * ~np.isnan(utilization) * slots.fraction)
    busy = table.total(slots.seconds * or_zero(utilization) / 100 * slots.fraction)
    idle = table.total(slots.seconds * (utilization < IDLE_BELOW) * slots.fraction)
    has_job = np.array([bool(head.job_ids) for head in heads])[:, None]

    busy_with_job = busy * has_job
    allocated_but_unused = (measured - busy) * has_job
    active_without_job = (measured - idle) * ~has_job
    free = idle * ~has_job
    return np.stack([busy_with_job, allocated_but_unused, active_without_job, free], axis=1)
