"""Adds slots up into measurements."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.measurements import Measurement, Span, to_spans
from gpustats.accounting.readings import Readings
from gpustats.accounting.samples import Floats, Ints, Mask, or_zero
from gpustats.accounting.slots import Slots
from gpustats.accounting.step_functions import firsts


class _Group(NamedTuple):
    """The tracks that are added together: those of one node and model, with the same job ids."""

    cluster: str
    node: str
    model: str
    job_ids: tuple[str, ...]


def sum_by_job(readings: Readings, slots: Slots, hour: int) -> list[Measurement]:
    """Returns a measurement for each job id on each node and model. Jobs that shared devices get twins."""
    groups, group_of_track = _group_tracks(readings)
    group_of_slot = np.array(group_of_track)[readings.track[slots.reading]]
    sums = _sums(readings, slots, group_of_slot, len(groups))
    spans_by_group = _spans(readings, slots, group_of_track, hour)

    measurements = []
    for index, spans in sorted(spans_by_group.items()):
        group = groups[index]
        group_sums = {name: values[index] for name, values in sums.items()}
        first_ms = min(start for start, _, _ in spans)
        last_ms = max(end for _, end, _ in spans)
        raw_ids = group.job_ids or ("",)
        sharers = ",".join(raw_ids) if len(raw_ids) > 1 else ""
        for raw_id in raw_ids:
            measurement = Measurement(
                hour=hour,
                cluster=group.cluster,
                node=group.node,
                model=group.model,
                raw_id=raw_id,
                sharers=sharers,
                first=hour + first_ms / 1000,
                last=hour + last_ms / 1000,
                spans=list(spans),
                share=1 / len(raw_ids),
                **group_sums,
            )
            measurements.append(measurement)
    return measurements


def count_dropped(readings: Readings, slots: Slots) -> int:
    """Counts the readings that start in these slots and have no valid utilization."""
    is_invalid = np.isnan(readings.utilization[slots.reading])
    return int((_starts_reading(readings, slots) & is_invalid).sum())


def _starts_reading(readings: Readings, slots: Slots) -> Mask:
    """Marks each reading's first slot, so that a reading which spans two windows counts once."""
    return np.asarray(slots.start == readings.start[slots.reading])


def _group_tracks(readings: Readings) -> tuple[list[_Group], list[int]]:
    """Returns the groups, and for each track the index of its group."""
    indices: dict[_Group, int] = {}
    group_of_track = []
    for device, job_ids in readings.tracks:
        group = _Group(device.cluster, device.node, device.model, job_ids)
        group_of_track.append(indices.setdefault(group, len(indices)))
    return list(indices), group_of_track


def _sums(readings: Readings, slots: Slots, group_of_slot: Ints, groups: int) -> dict[str, list[Any]]:
    """Returns Measurement's sums and extremes by field name, each with a value for every group."""
    utilization = readings.utilization[slots.reading]
    memory = readings.memory[slots.reading]
    power = readings.power[slots.reading]
    from_engine = readings.from_engine[slots.reading]
    is_valid = ~np.isnan(utilization)
    is_counted = is_valid & _starts_reading(readings, slots)
    card_seconds = slots.seconds * slots.fraction

    def total(values: Floats) -> list[Any]:
        return list(np.bincount(group_of_slot, values, groups).tolist())

    return {
        "readings": np.bincount(group_of_slot[is_counted], minlength=groups).tolist(),
        "seen_seconds": total(slots.seconds),
        "device_seconds": total(slots.seconds * is_valid),
        "gpu_seconds": total(card_seconds * is_valid),
        "busy_seconds": total(card_seconds * or_zero(utilization) / 100),
        "idle_seconds": total(card_seconds * (utilization < IDLE_BELOW)),
        "engine_seconds": total(card_seconds * (is_valid & from_engine)),
        "memory_seconds": total(card_seconds * ~np.isnan(memory)),
        "memory_used_seconds": total(card_seconds * or_zero(memory) / 100),
        "power_seconds": total(card_seconds * ~np.isnan(power)),
        "joules": total(card_seconds * or_zero(power)),
        "min_utilization": _extremes(np.fmin, utilization, group_of_slot, groups),
        "max_utilization": _extremes(np.fmax, utilization, group_of_slot, groups),
        "max_memory": _extremes(np.fmax, memory, group_of_slot, groups),
    }


def _extremes(pick: np.ufunc, values: Floats, group_of_slot: Ints, groups: int) -> list[float | None]:
    """Returns each group's least or greatest value; None if it has no valid one."""
    # The slots of a group lie in long stretches, which reduceat shortens far quicker than `at` could.
    stretch_starts = np.flatnonzero(firsts(group_of_slot))
    extremes = np.full(groups, np.nan)
    pick.at(extremes, group_of_slot[stretch_starts], pick.reduceat(values, stretch_starts))
    return [None if math.isnan(value) else round(value, 2) for value in extremes.tolist()]


def _spans(readings: Readings, slots: Slots, group_of_track: list[int], hour: int) -> dict[int, list[Span]]:
    """Returns when each group was on which devices. A group with no slots is left out."""
    # A stretch is a track's slots that follow each other without a gap.
    track_of_slot = readings.track[slots.reading]
    starts_stretch = firsts(track_of_slot)
    starts_stretch[1:] |= slots.start[1:] != slots.end[:-1]
    first_slots = np.flatnonzero(starts_stretch)
    last_slots = np.append(first_slots[1:], len(track_of_slot)) - 1

    hour_ms = hour * 1000 - readings.origin
    tracks = track_of_slot[first_slots].tolist()
    starts = (slots.start[first_slots] - hour_ms).tolist()
    ends = (slots.end[last_slots] - hour_ms).tolist()
    stretches: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
    for track, start, end in zip(tracks, starts, ends, strict=True):
        device_name = readings.tracks[track].device.name
        stretches[group_of_track[track]].append((device_name, start, end))
    return {group: to_spans(group_stretches) for group, group_stretches in stretches.items()}
