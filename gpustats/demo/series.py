"""Series as Prometheus would have scraped them, one UTC day at a time."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

DAY = 86_400
SCRAPE_SECONDS = 30
STALE = np.uint64(0x7FF0000000000002).view(np.float64)  # the NaN that Prometheus stores when a series ends


@dataclass(frozen=True)
class Series:
    labels: dict[str, str]
    times: Floats
    values: Floats

    def between(self, start: float, end: float) -> "Series":
        first, last = self.times.searchsorted((start, end))
        return Series(self.labels, self.times[first:last], self.values[first:last])


def scrape_times(target: str, day: int) -> Floats:
    """Returns the day's scrape times, led by the last of the day before. Each target has a different offset."""
    offset = zlib.crc32(target.encode()) % (SCRAPE_SECONDS * 1000) / 1000
    return np.arange(-SCRAPE_SECONDS, DAY, SCRAPE_SECONDS, dtype=np.float64) + (day * DAY + offset)


def scraped(labels: dict[str, str], times: Floats, metrics: dict[str, Floats], present: Mask) -> list[Series]:
    """Keeps the samples where `present`, and marks the first scrape after each stretch of them stale."""
    kept = np.flatnonzero(present[1:] | present[:-1]) + 1
    if not len(kept):
        return []
    return [
        Series(labels | {"__name__": name}, times[kept], np.where(present[kept], values[kept], STALE))
        for name, values in metrics.items()
    ]


def noise(key: str, times: Floats) -> Floats:
    """Returns values in -1..1 that depend on nothing but the key and the second."""
    mixed = times.astype(np.uint64) + np.uint64(zlib.crc32(key.encode()) << 32)
    for _ in range(3):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed.astype(np.float64) / 2**63 - 1
