"""The ledger's unit: what was measured of one job id on one node and model within one UTC hour."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

HOUR = 3600
IDLE_BELOW = 1.0  # percent
HANDOVER = 31_000  # milliseconds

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
    is_allocated: bool = False  # Slurm's allocation bills this time

    @property
    def key(self) -> tuple[str, ...]:
        return self.cluster, self.node, self.model, self.raw_id, self.sharers

    @property
    def twin_key(self) -> tuple[object, ...]:
        return self.cluster, self.node, self.model, self.sharers, self.first

    @property
    def job_ids(self) -> tuple[str, ...]:
        """Of all the jobs that were on the devices, as a timeline's tracks name them."""
        return tuple(self.sharers.split(",")) if self.sharers else (self.raw_id,)

    @property
    def link(self) -> tuple[int | None, int | None, float, bool, bool]:
        return self.job_id, self.run_id, self.share, self.is_stale, self.is_allocated

    def stretches(self) -> Iterator[tuple[str, float, float]]:
        for start, end, names in self.spans:
            for name in names:
                yield name, self.hour + start / 1000, self.hour + end / 1000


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
    if len(later.spans) == 1 and tuple(earlier.spans[-1][1:]) == (later.spans[0][0], later.spans[0][2]):
        earlier.spans[-1] = (earlier.spans[-1][0], later.spans[0][1], later.spans[0][2])
        return
    stretches = sorted((name, start, end) for start, end, names in earlier.spans + later.spans for name in names)
    joined: list[tuple[str, int, int]] = []
    for name, start, end in stretches:
        if joined and joined[-1][0] == name and joined[-1][2] == start:
            start = joined.pop()[1]
        joined.append((name, start, end))
    earlier.spans = to_spans(joined)


def continues(earlier: Measurement, later: Measurement) -> bool:
    """Whether `later` only carries on with devices that `earlier` held to its end."""
    moment = round((later.first - earlier.hour) * 1000)
    held = {name for _, end, names in earlier.spans if end == moment for name in names}
    opening = later.spans[0][0]
    return all(start == opening and held.issuperset(names) for start, _, names in later.spans)


def to_spans(stretches: Iterable[tuple[str, int, int]]) -> list[Span]:
    names: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name, start, end in stretches:
        names[start, end].append(name)
    return [(start, end, sorted(names[start, end])) for start, end in sorted(names)]


def most_devices(measurements: Iterable[Measurement]) -> int:
    """The most devices held at one time."""
    changes: dict[int, int] = defaultdict(int)
    for one in measurements:
        for start, end, names in one.spans:
            changes[one.hour * 1000 + start] += len(names)
            changes[one.hour * 1000 + end] -= len(names)
    moments = sorted(changes)
    time_at: dict[int, int] = defaultdict(int)
    held = 0
    for moment, following in pairwise(moments):
        held += changes[moment]
        time_at[held] += following - moment
    # When a job moves, its last readings on the old devices overlap its first on the new ones.
    moved = HANDOVER if sum(time_at.values()) - time_at[0] > 20 * HANDOVER else 0
    for count in sorted(time_at, reverse=True):
        moved -= time_at[count]
        if moved < 0:
            return count
    return 0
