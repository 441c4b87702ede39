"""What whole cards did, from the timelines of their devices."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustats.accounting.devices import Device
from gpustats.accounting.health.signs import PERIOD, Kind, Place, Sign
from gpustats.accounting.samples import Floats, Mask
from gpustats.accounting.timeline import Channel, Track

LEAST_WORKING_PART = 0.75  # of a period, for the card to count as busy in it
LEAST_BUSY_PERCENT = 40
TRACKS_AT_ONCE = 4000
SENSORS = [Channel.UTILIZATION, Channel.MEMORY, Channel.POWER, Channel.TEMPERATURE]


@dataclass
class CardMinutes:
    """`start` is that of a period. The arrays are cards × minutes."""

    start: int
    end: int
    places: list[Place]
    models: list[str]
    is_seen: Mask
    working_seconds: Floats
    sensors: dict[Channel, Floats]  # the highest among the card's devices; NaN is unknown

    @staticmethod
    def of(tracks: Iterable[Track], start: int, end: int) -> "CardMinutes":
        """Takes the tracks a few thousand at a time, so that they need not all be in memory."""
        rows: dict[Place, int] = {}
        row_of_device: dict[Device, int] = {}
        models: dict[Place, str] = {}
        shape = 0, math.ceil(end / 60) - start // 60
        sensors = {channel: np.full(shape, np.nan) for channel in SENSORS}
        cards = CardMinutes(start, end, [], [], np.zeros(shape, bool), np.zeros(shape), sensors)
        remaining = iter(tracks)
        while batch := list(islice(remaining, TRACKS_AT_ONCE)):
            alike = defaultdict(list)  # tracks that cover the same minutes are added together, which is far quicker
            for track in batch:
                if track.device not in row_of_device:
                    place = Place.of(track.device)
                    row_of_device[track.device] = rows.setdefault(place, len(rows))
                    models[place] = max(track.device.model, models.get(place, ""))
                alike[track.first_minute, track.values.shape[1]].append(track)
            if len(rows) > len(cards.is_seen):
                cards._resize(max(len(rows), 2 * len(cards.is_seen)))
            for group in alike.values():
                cards._add(group, [row_of_device[track.device] for track in group])
        cards._resize(len(rows))
        cards.places = [*rows]
        cards.models = [*models.values()]
        return cards

    def _resize(self, row_count: int) -> None:
        def resized(values: NDArray[Any], blank: float) -> NDArray[Any]:
            added_rows = max(row_count - len(values), 0)
            return np.pad(values[:row_count], ((0, added_rows), (0, 0)), constant_values=blank)

        self.is_seen = resized(self.is_seen, False)
        self.working_seconds = resized(self.working_seconds, 0)
        self.sensors = {channel: resized(values, np.nan) for channel, values in self.sensors.items()}

    def _add(self, tracks: list[Track], rows: list[int]) -> None:
        values = np.stack([track.values for track in tracks])
        columns = tracks[0].first_minute - self.start // 60 + np.arange(values.shape[2])
        is_inside = (columns >= 0) & (columns < self.is_seen.shape[1])
        values = values[:, :, is_inside]
        cells = np.ix_(rows, columns[is_inside])
        np.logical_or.at(self.is_seen, cells, values[:, Channel.SEEN] > 0)
        np.add.at(self.working_seconds, cells, values[:, Channel.MEASURED] - values[:, Channel.IDLE])
        for channel, highest in self.sensors.items():
            np.fmax.at(highest, cells, values[:, channel])

    @property
    def periods(self) -> int:
        """The number of whole periods."""
        return (self.end - self.start) // PERIOD

    def _by_period(self, values: Floats) -> Floats:
        minutes = PERIOD // 60
        return values[:, : self.periods * minutes].reshape(len(values), self.periods, minutes)

    def highest(self, channel: Channel) -> Floats:
        """Returns the highest minute of each card and period."""
        return np.asarray(np.fmax.reduce(self._by_period(self.sensors[channel]), axis=2))

    @cached_property
    def is_busy(self) -> Mask:
        """By card and period."""
        working_seconds = self._by_period(np.minimum(self.working_seconds, 60)).sum(axis=2)
        utilization = self._by_period(np.nan_to_num(self.sensors[Channel.UTILIZATION])).mean(axis=2)
        return np.asarray((working_seconds >= LEAST_WORKING_PART * PERIOD) & (utilization >= LEAST_BUSY_PERCENT))

    def signs(self, kind: Kind, holds: Mask, step: int = PERIOD, value: int = 0) -> Iterator[Sign]:
        """Yields a sign for each stretch in which something holds. `holds` is by card and step of time."""
        rows, edges = np.nonzero(np.diff(holds, axis=1, prepend=False, append=False))
        moments = np.minimum(self.start + edges * step, self.end).tolist()
        for row, start, end in zip(rows[::2].tolist(), moments[::2], moments[1::2], strict=True):
            yield Sign(self.places[row], kind, start, end, value)

    def stays(self) -> Iterator[Sign]:
        return self.signs(Kind.SEEN, self.is_seen, 60)

    def freezes(self) -> Iterator[Sign]:
        """Yields when each card was frozen, which leaves every sensor unknown."""
        is_blank = np.logical_and.reduce([np.isnan(values) for values in self.sensors.values()])
        return self.signs(Kind.FROZEN, self.is_seen & is_blank, 60)
