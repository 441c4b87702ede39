"""Raw samples as arrays, in the same units whichever exporter they came from."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustats.accounting.devices import Device

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Metric(IntEnum):
    UTILIZATION = auto()  # percent
    ENGINE = auto()  # percent
    TENSOR = auto()  # percent
    MEMORY_USED = auto()  # MiB
    MEMORY_FREE = auto()
    MEMORY_TOTAL = auto()
    POWER = auto()  # W
    TEMPERATURE = auto()  # °C
    XID = auto()
    ENERGY = auto()  # a counter, in the exporter's unit: only whether it moves is used


PERCENTAGES = (Metric.UTILIZATION, Metric.ENGINE, Metric.TENSOR)
HIGHEST_VALID_PERCENT = 105  # sensors overshoot a little, and more than this is a fault
HIGHEST_VALID_MIB = 4_000_000
CEILINGS = {
    Metric.UTILIZATION: HIGHEST_VALID_PERCENT,
    Metric.ENGINE: HIGHEST_VALID_PERCENT,
    Metric.TENSOR: HIGHEST_VALID_PERCENT,
    Metric.MEMORY_USED: HIGHEST_VALID_MIB,
    Metric.MEMORY_FREE: HIGHEST_VALID_MIB,
    Metric.MEMORY_TOTAL: HIGHEST_VALID_MIB,
    Metric.POWER: 2500,
    Metric.TEMPERATURE: 150,
    Metric.XID: 999,
    Metric.ENERGY: 10**18,
}
# A card that answers draws power and is warm, so 0 is how an exporter says that it has no such sensor.
NEVER_ZERO = (Metric.POWER, Metric.ENERGY, Metric.TEMPERATURE)


class Source(NamedTuple):
    """What one set of labels describes. The job id is "" for no job."""

    device: Device
    job_id: str


@dataclass(frozen=True)
class Column:
    """The samples of one metric. Times are milliseconds since the epoch."""

    source: NDArray[np.int32]  # an index into Samples.sources
    time: Ints
    value: NDArray[np.float32]

    def where(self, keep: Mask) -> "Column":
        if keep.all():
            return self
        return Column(self.source[keep], self.time[keep], self.value[keep])

    @staticmethod
    def join(parts: list["Column"]) -> "Column":
        parts = [EMPTY, *parts]
        return Column(
            np.concatenate([part.source for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.value for part in parts]),
        )


EMPTY = Column(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.float32))


@dataclass(frozen=True)
class Samples:
    sources: list[Source]
    columns: dict[Metric, Column]

    def column(self, metric: Metric) -> Column:
        return self.columns.get(metric, EMPTY)


def or_zero(values: Floats) -> Floats:
    """Returns figures that cannot be negative, with 0 for NaN. `np.nan_to_num` takes several times as long."""
    return np.fmax(values, 0)


# What is valid. Capture checks arrays and the live routes single values, so each rule has both forms.


def validated(metric: Metric, values: NDArray[np.float32]) -> Floats:
    """Returns the values with NaN for blanks and spikes, and with a small overshoot clamped."""
    is_high_enough = values > 0 if metric in NEVER_ZERO else values >= 0
    clean = np.where(is_high_enough & (values <= CEILINGS[metric]), values, np.nan).astype(np.float64)
    return np.minimum(clean, 100) if metric in PERCENTAGES else clean


def valid_value(metric: Metric, value: float) -> float | None:
    """Returns one value as `validated` would, with None for unknown."""
    if not 0 <= value <= CEILINGS[metric]:
        return None
    if value == 0 and metric in NEVER_ZERO:
        return None
    if value > 100 and metric in PERCENTAGES:
        return 100
    return value


def validated_memory_total(used: Floats, total: Floats) -> Floats:
    """Returns the totals, with NaN where there is none, or where the memory in use contradicts it."""
    return np.where((total > 0) & (used <= total * (HIGHEST_VALID_PERCENT / 100)), total, np.nan)


def valid_memory_percent(used: float, total: float) -> float | None:
    """Returns how full one device is, or None where `validated_memory_total` would give NaN."""
    if total > 0 and used <= total * (HIGHEST_VALID_PERCENT / 100):
        return min(100 * used / total, 100)
    return None
