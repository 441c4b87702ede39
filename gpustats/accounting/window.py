"""Accounts for one window of samples, within one UTC hour."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from gpustats.accounting import timeline
from gpustats.accounting.devices import Device
from gpustats.accounting.devices import NodeKey as NodeKey
from gpustats.accounting.measurements import HOUR, IDLE_BELOW, Measurement, to_spans
from gpustats.accounting.readings import Readings, to_readings
from gpustats.accounting.samples import Column, Floats, Ints, Samples
from gpustats.accounting.slots import Slots, to_slots
from gpustats.accounting.xids import Xid

SAMPLES_PER_BATCH = 1_000_000  # bounds the memory that the arrays take


@dataclass
class NodeWindow:
    devices: list[Device]
    timeline: bytes
    capacity: Floats  # GPU-seconds by minute of the hour: busy, allocated but unused, active with no job, free
    measurements: list[Measurement] = field(default_factory=list)


@dataclass
class Window:
    start: int
    end: int
    nodes: dict[NodeKey, NodeWindow] = field(default_factory=dict)
    xids: list[Xid] = field(default_factory=list)
    dropped: int = 0  # readings without a valid utilization
    longest_interval: float = 0
    interval_unknown: bool = False  # of some device, which had a single sample
    unclear_gap: float = 0  # the longest, in seconds, that more samples might show to be a change of interval
    may_be_frozen: bool = False  # some card has stood still since its first sample, but not for long enough to tell

    @property
    def hour(self) -> int:
        return self.start // HOUR * HOUR

    @property
    def measurements(self) -> list[Measurement]:
        return [one for node in self.nodes.values() for one in node.measurements]


def measure(samples: Samples, start: int, end: int) -> Window:
    """Accounts for the time from `start` to `end`. `samples` must reach past both; `ledger.reading` knows how far."""
    window = Window(start, end)
    origin = (window.hour - 24 * HOUR) * 1000
    for batch in _batches(samples):
        readings = to_readings(batch, origin)
        window.longest_interval = max(window.longest_interval, readings.longest_interval)
        window.interval_unknown |= readings.interval_unknown
        window.unclear_gap = max(window.unclear_gap, _longest_unclear_gap(window, readings))
        window.xids += [xid for xid in readings.xids if start <= xid.time < end]
        slots = to_slots(readings, start * 1000 - origin, end * 1000 - origin)
        window.may_be_frozen |= bool(readings.may_be_frozen[slots.reading].any())
        if len(slots.reading):
            _add_timelines(window, readings, slots)
            _add_measurements(window, readings, slots)
    return window


def _longest_unclear_gap(window: Window, readings: Readings) -> float:
    starts = (readings.origin + readings.intervals.unclear_starts) / 1000
    ends = (readings.origin + readings.intervals.unclear_ends) / 1000
    overlaps = (starts < window.end) & (ends > window.start)
    return float((ends - starts)[overlaps].max(initial=0))


def _batches(samples: Samples) -> Iterator[Samples]:
    """Whole nodes at a time."""
    total = sum(len(column.time) for column in samples.columns.values())
    if total <= SAMPLES_PER_BATCH:
        if total:
            yield samples
        return
    nodes: dict[NodeKey, int] = {}
    node_of = np.array([nodes.setdefault(source.device[:2], len(nodes)) for source in samples.sources])
    batch_of = node_of * -(-total // SAMPLES_PER_BATCH) // len(nodes)
    for batch in np.unique(batch_of):
        chosen = batch_of == batch
        renumbered = (np.cumsum(chosen) - 1).astype(np.int32)
        parts = {metric: column.where(chosen[column.source]) for metric, column in samples.columns.items()}
        yield Samples(
            [samples.sources[index] for index in np.flatnonzero(chosen)],
            {metric: Column(renumbered[part.source], part.time, part.value) for metric, part in parts.items()},
        )


def _add_timelines(window: Window, readings: Readings, slots: Slots) -> None:
    present, track = np.unique(readings.tenancy[slots.reading], return_inverse=True)
    first_minute = window.start // 60
    minutes = -(-window.end // 60) - first_minute
    cell = track * minutes + (slots.start + readings.origin) // 60_000 - first_minute
    seconds = (slots.end - slots.start) / 1000

    def total(weights: Floats) -> Floats:
        return np.bincount(cell, weights, len(present) * minutes).reshape(-1, minutes).astype(np.float64)

    def mean(of_readings: Floats) -> Floats:
        values = of_readings[slots.reading]
        known = np.where(np.isnan(values), 0, seconds)
        time = total(known)
        return total(np.where(known > 0, values, 0) * known) / np.where(time > 0, time, np.nan)

    use = readings.utilization[slots.reading]
    measured, idle = seconds * ~np.isnan(use), seconds * (use < IDLE_BELOW)
    means = (readings.utilization, readings.memory, readings.power, readings.temperature, readings.tensor)
    values = timeline.quantize(np.stack([total(seconds), total(measured), total(idle), *map(mean, means)], axis=1))
    sizes = np.zeros(len(present))
    np.fmax.at(sizes, track, readings.memory_mib[slots.reading])
    heads = [
        (readings.devices[readings.tenancies[tenancy][0]], readings.tenancies[tenancy][1], round(size) or None)
        for tenancy, size in zip(present.tolist(), sizes.tolist(), strict=True)
    ]

    has_job = np.array([bool(job_ids) for _, job_ids, _ in heads])[:, None]
    every, busy, free = (total(part * slots.fraction) for part in (measured, seconds * np.nan_to_num(use) / 100, idle))
    parts = np.stack([busy * has_job, (every - busy) * has_job, (every - free) * ~has_job, free * ~has_job], axis=1)
    begin = 0
    for node, group in groupby(heads, key=lambda head: head[0][:2]):
        own = list(group)
        rows = slice(begin, begin + len(own))
        begin = rows.stop
        capacity = np.zeros((4, 60))
        capacity[:, first_minute % 60 :][:, :minutes] = parts[rows].sum(axis=0)
        devices = list(dict.fromkeys(head[0] for head in own))
        window.nodes[node] = NodeWindow(devices, timeline.pack(own, values[rows]), capacity)


def _add_measurements(window: Window, readings: Readings, slots: Slots) -> None:
    keys: dict[tuple[str, str, str, tuple[str, ...]], int] = {}
    row_of_tenancy = [
        keys.setdefault((*readings.devices[device][:2], readings.devices[device].model, job_ids), len(keys))
        for device, job_ids in readings.tenancies
    ]
    tenancy = readings.tenancy[slots.reading]
    row = np.array(row_of_tenancy)[tenancy]
    use, memory, power = (values[slots.reading] for values in (readings.utilization, readings.memory, readings.power))
    seconds = (slots.end - slots.start) / 1000
    card_seconds = seconds * slots.fraction
    valid, opening = ~np.isnan(use), slots.start == readings.start[slots.reading]
    window.dropped += int((opening & ~valid).sum())

    sums = [
        seconds,
        seconds * valid,
        card_seconds * valid,
        card_seconds * np.nan_to_num(use) / 100,
        card_seconds * (use < IDLE_BELOW),
        card_seconds * (valid & readings.from_engine[slots.reading]),
        card_seconds * ~np.isnan(memory),
        card_seconds * np.nan_to_num(memory) / 100,
        card_seconds * ~np.isnan(power),
        card_seconds * np.nan_to_num(power),
    ]
    totals = np.array([np.bincount(row, weights, len(keys)) for weights in sums]).T.tolist()
    counts = np.bincount(row[opening & valid], minlength=len(keys)).tolist()
    extremes = zip(_extreme(np.fmin, row, use, len(keys)), _extreme(np.fmax, row, use, len(keys)), strict=True)
    peaks = _extreme(np.fmax, row, memory, len(keys))

    stretches: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
    names = [device.name for device in readings.devices]
    begins = np.flatnonzero(np.append(True, (tenancy[1:] != tenancy[:-1]) | (slots.start[1:] != slots.end[:-1])))
    offset = readings.origin - window.hour * 1000
    starts, ends = slots.start[begins] + offset, slots.end[np.append(begins[1:], len(row)) - 1] + offset
    for index, start, end in zip(tenancy[begins].tolist(), starts.tolist(), ends.tolist(), strict=True):
        stretches[row_of_tenancy[index]].append((names[readings.tenancies[index][0]], start, end))

    hour = window.hour
    for index, ((cluster, node, model, job_ids), limits) in enumerate(zip(keys, extremes, strict=True)):
        if index not in stretches:
            continue
        spans = to_spans(stretches[index])
        first, last = hour + spans[0][0] / 1000, hour + max(span[1] for span in spans) / 1000
        sharers = ",".join(job_ids) if len(job_ids) > 1 else ""
        for raw_id in job_ids or ("",):
            facts: tuple[Any, ...] = (first, last, list(spans), counts[index], *totals[index], *limits, peaks[index])
            one = Measurement(hour, cluster, node, model, raw_id, sharers, *facts)
            one.share = 1 / max(len(job_ids), 1)
            window.nodes[cluster, node].measurements.append(one)


def _extreme(pick: np.ufunc, row: Ints, values: Floats, rows: int) -> list[float | None]:
    # Slots of one row lie in long stretches, which reduceat shortens far quicker than `at` could.
    begins = np.flatnonzero(np.append(True, row[1:] != row[:-1]))
    found = np.full(rows, np.nan)
    pick.at(found, row[begins], pick.reduceat(values, begins))
    return [None if value != value else round(value, 2) for value in found.tolist()]
