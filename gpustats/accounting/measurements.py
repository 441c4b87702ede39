"""The ledger's unit: what was measured of one job id on one node and model within one UTC hour."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

HOUR = 3600
# When a job moves, its last readings on the old devices overlap its first on the new ones by up to this.
HANDOVER_MILLISECONDS = 31_000

# Milliseconds into the hour from and to which these devices were seen with the job id, valid readings or not.
Span = tuple[int, int, list[str]]


@dataclass(slots=True)
class Measurement:
    """Sums count the whole device even if it is shared; `share` is this job's part of them.

    Jobs that were on a device together have twin measurements, which name the same `sharers`.
    """

    hour: int
    cluster: str
    node: str
    model: str
    raw_id: str  # "" for no job
    sharers: str  # "" unless shared
    first: float
    last: float
    spans: list[Span]
    readings: int
    seen_seconds: float
    device_seconds: float  # with a valid reading
    gpu_seconds: float  # the same, times the fraction of the card
    busy_seconds: float
    idle_seconds: float
    engine_seconds: float  # the part of gpu_seconds taken from GR_ENGINE_ACTIVE
    memory_seconds: float
    memory_used_seconds: float
    power_seconds: float
    joules: float
    min_utilization: float | None
    max_utilization: float | None
    max_memory: float | None
    # The rest is not fact but link, and is set again whenever more is known.
    id: int = 0
    job_id: int | None = None
    run_id: int | None = None
    share: float = 1.0
    is_stale: bool = False  # the mapping file kept the id after the job had ended
    is_allocated: bool = False  # it lies in a run whose allocation has a known size

    @property
    def key(self) -> tuple[str, ...]:
        """What tells it from the other measurements of its hour."""
        return self.cluster, self.node, self.model, self.raw_id, self.sharers

    @property
    def twin_key(self) -> tuple[object, ...]:
        """What it has in common with the measurements of the jobs that shared its devices."""
        return self.cluster, self.node, self.model, self.sharers, self.first

    @property
    def job_ids(self) -> tuple[str, ...]:
        """The raw ids of all the jobs that were on the devices, as a timeline's tracks name them."""
        return tuple(self.sharers.split(",")) if self.sharers else (self.raw_id,)

    @property
    def link(self) -> tuple[int | None, int | None, float, bool, bool]:
        return self.job_id, self.run_id, self.share, self.is_stale, self.is_allocated

    def stretches(self) -> Iterator[tuple[str, float, float]]:
        """Yields each device's name, start and end for each span, in seconds since the epoch."""
        for start, end, devices in self.spans:
            for device in devices:
                yield device, self.hour + start / 1000, self.hour + end / 1000


UNSHARED_SUMS = ("readings", "device_seconds")
SHARED_SUMS = (
    "gpu_seconds", "busy_seconds", "idle_seconds", "engine_seconds",
    "memory_seconds", "memory_used_seconds", "power_seconds", "joules",
)  # fmt: skip


class Sums(Protocol):
    """What measurements and jobs both keep."""

    readings: int
    device_seconds: float
    gpu_seconds: float
    busy_seconds: float
    idle_seconds: float
    engine_seconds: float
    memory_seconds: float
    memory_used_seconds: float
    power_seconds: float
    joules: float
    min_utilization: float | None
    max_utilization: float | None
    max_memory: float | None


def add(total: Sums, part: Sums, share: float = 1.0) -> None:
    """Adds a share of `part` to `total`. Readings and device time count whole."""
    total.readings += part.readings
    total.device_seconds += part.device_seconds
    total.gpu_seconds += part.gpu_seconds * share
    total.busy_seconds += part.busy_seconds * share
    total.idle_seconds += part.idle_seconds * share
    total.engine_seconds += part.engine_seconds * share
    total.memory_seconds += part.memory_seconds * share
    total.memory_used_seconds += part.memory_used_seconds * share
    total.power_seconds += part.power_seconds * share
    total.joules += part.joules * share
    if part.min_utilization is not None and part.max_utilization is not None:
        lowest = total.min_utilization
        total.min_utilization = part.min_utilization if lowest is None else min(lowest, part.min_utilization)
        total.max_utilization = max(total.max_utilization or 0.0, part.max_utilization)
    if part.max_memory is not None:
        total.max_memory = max(total.max_memory or 0.0, part.max_memory)


def extend(earlier: Measurement, later: Measurement) -> None:
    """Appends the next window of the same hour."""
    add(earlier, later)
    earlier.seen_seconds += later.seen_seconds
    earlier.last = later.last
    last_start, last_end, last_devices = earlier.spans[-1]
    next_start, next_end, next_devices = later.spans[0]
    if len(later.spans) == 1 and next_start == last_end and next_devices == last_devices:  # nearly always
        earlier.spans[-1] = (last_start, next_end, next_devices)
    else:
        earlier.spans = _merged(earlier.spans + later.spans)


def _merged(spans: list[Span]) -> list[Span]:
    """Returns the spans, with a device's times made one wherever they touch."""
    stretches = sorted((device, start, end) for start, end, devices in spans for device in devices)
    merged: list[tuple[str, int, int]] = []
    for device, start, end in stretches:
        if merged:
            last_device, last_start, last_end = merged[-1]
            if device == last_device and start == last_end:
                merged[-1] = (device, last_start, end)
                continue
        merged.append((device, start, end))
    return to_spans(merged)


def continues(earlier: Measurement, later: Measurement) -> bool:
    """Returns whether `later` only carries on with devices that `earlier` held to its end."""
    moment = round((later.first - earlier.hour) * 1000)
    held = {device for _, end, devices in earlier.spans if end == moment for device in devices}
    first_start, _, _ = later.spans[0]
    return all(start == first_start and held.issuperset(devices) for start, _, devices in later.spans)


def to_spans(stretches: Iterable[tuple[str, int, int]]) -> list[Span]:
    """Groups the devices that have the same start and end. Takes each one's name, start and end."""
    devices: dict[tuple[int, int], list[str]] = defaultdict(list)
    for device, start, end in stretches:
        devices[start, end].append(device)
    return [(start, end, sorted(devices[start, end])) for start, end in sorted(devices)]


def most_devices(measurements: Iterable[Measurement]) -> int:
    """Returns the most devices held at one time. Unless the job is short, a handover's overlap does not count."""
    milliseconds_by_count = _milliseconds_by_device_count(measurements)
    held_milliseconds = sum(milliseconds_by_count.values()) - milliseconds_by_count[0]
    is_short = held_milliseconds <= 20 * HANDOVER_MILLISECONDS
    ignored_milliseconds = 0 if is_short else HANDOVER_MILLISECONDS

    milliseconds_with_as_many = 0
    for count in sorted(milliseconds_by_count, reverse=True):
        milliseconds_with_as_many += milliseconds_by_count[count]
        if milliseconds_with_as_many > ignored_milliseconds:
            return count
    return 0


def _milliseconds_by_device_count(measurements: Iterable[Measurement]) -> defaultdict[int, int]:
    """Returns for how long each number of devices was held."""
    change_at: dict[int, int] = defaultdict(int)
    for measurement in measurements:
        hour_ms = measurement.hour * 1000
        for start, end, devices in measurement.spans:
            change_at[hour_ms + start] += len(devices)
            change_at[hour_ms + end] -= len(devices)

    milliseconds: defaultdict[int, int] = defaultdict(int)
    count = 0
    for moment, following in pairwise(sorted(change_at)):
        count += change_at[moment]
        milliseconds[count] += following - moment
    return milliseconds
