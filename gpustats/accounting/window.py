"""Accounts for one window of samples, within one UTC hour.

Samples become readings, and readings are cut into slots. The slots are then added up twice:
by minute into timelines, and by job into measurements.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpustats.accounting import timeline
from gpustats.accounting.devices import Device
from gpustats.accounting.devices import NodeKey as NodeKey
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.readings import Readings, to_readings
from gpustats.accounting.samples import Column, Floats, Mask, Samples
from gpustats.accounting.slots import Slots, to_slots
from gpustats.accounting.sum_by_job import count_dropped, sum_by_job
from gpustats.accounting.sum_by_minute import sum_by_minute
from gpustats.accounting.xids import Xid

# These bound the memory that the arrays take.
SAMPLES_PER_BATCH = 1_000_000
SOURCES_PER_BATCH = 6000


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
    names: set[tuple[str, ...]] = field(default_factory=set)  # of the nodes and cards that the samples were of

    def add(self, other: "Window") -> None:
        """Adds a window of the same time, and of other nodes."""
        self.nodes |= other.nodes
        self.xids += other.xids
        self.dropped += other.dropped
        self.longest_interval = max(self.longest_interval, other.longest_interval)

    @property
    def hour(self) -> int:
        return self.start // HOUR * HOUR

    @property
    def measurements(self) -> list[Measurement]:
        measurements = []
        for node in self.nodes.values():
            measurements += node.measurements
        return measurements


def measure(samples: Samples, start: int, end: int) -> Window:
    """Accounts for the time from `start` to `end`.

    `samples` must reach past both; `ledger.ingest.fetch` knows how far.
    """
    window = Window(start, end, names=_names(samples))
    # Times are counted from a day earlier, so that all are positive and fit in a key.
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


def _names(samples: Samples) -> set[tuple[str, ...]]:
    names: set[tuple[str, ...]] = set()
    for device in {source.device for source in samples.sources}:
        names.add(device.node_key)
        if device.uuid:
            names.add((device.uuid,))
        if not device.uuid.startswith("GPU-"):
            names.add((device.node,))  # only its node's name says that it is the same under another cluster label
    return names


def _longest_unclear_gap(window: Window, readings: Readings) -> float:
    starts = (readings.origin + readings.intervals.unclear_starts) / 1000
    ends = (readings.origin + readings.intervals.unclear_ends) / 1000
    overlaps = (starts < window.end) & (ends > window.start)
    return float((ends - starts)[overlaps].max(initial=0))


def _batches(samples: Samples) -> Iterator[Samples]:
    """Splits the samples into batches of whole nodes."""
    sample_count = sum(len(column.time) for column in samples.columns.values())
    if sample_count == 0:
        return
    batch_count = math.ceil(max(sample_count / SAMPLES_PER_BATCH, len(samples.sources) / SOURCES_PER_BATCH))
    if batch_count == 1:
        yield samples
        return
    node_numbers: dict[NodeKey, int] = {}
    node_of_source = []
    for source in samples.sources:
        node_of_source.append(node_numbers.setdefault(source.device.node_key, len(node_numbers)))
    batch_of_source = np.array(node_of_source) * batch_count // len(node_numbers)
    for batch in np.unique(batch_of_source):
        yield _of_sources(samples, batch_of_source == batch)


def _of_sources(samples: Samples, is_chosen: Mask) -> Samples:
    """Returns the samples of the chosen sources, which are numbered anew."""
    sources = [samples.sources[index] for index in np.flatnonzero(is_chosen)]
    new_number = (np.cumsum(is_chosen) - 1).astype(np.int32)
    columns = {}
    for metric, column in samples.columns.items():
        kept = column.where(is_chosen[column.source])
        columns[metric] = Column(new_number[kept.source], kept.time, kept.value)
    return Samples(sources, columns)


def _add_timelines(window: Window, readings: Readings, slots: Slots) -> None:
    """Adds each node to the window, with its timeline and capacity."""
    first_minute = window.start // 60
    minutes = math.ceil(window.end / 60) - first_minute
    tracks = sum_by_minute(readings, slots, first_minute, minutes)
    stored_values = timeline.quantize(tracks.values)
    minutes_of_hour = slice(first_minute % 60, first_minute % 60 + minutes)

    # Tracks are in device order, so those of a node are next to each other.
    track_counts = Counter(head.device.node_key for head in tracks.heads)
    first_row = 0
    for node_key, track_count in track_counts.items():
        rows = slice(first_row, first_row + track_count)
        first_row += track_count
        heads = tracks.heads[rows]
        capacity = np.zeros((4, 60))
        capacity[:, minutes_of_hour] = tracks.capacity[rows].sum(axis=0)
        window.nodes[node_key] = NodeWindow(
            devices=list(dict.fromkeys(head.device for head in heads)),
            timeline=timeline.pack(heads, stored_values[rows]),
            capacity=capacity,
        )


def _add_measurements(window: Window, readings: Readings, slots: Slots) -> None:
    window.dropped += count_dropped(readings, slots)
    for measurement in sum_by_job(readings, slots, window.hour):
        window.nodes[measurement.cluster, measurement.node].measurements.append(measurement)
