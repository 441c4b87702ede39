"""Turns the values of health counters into signs."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from gpustats.accounting.health.minutes import CardMinutes
from gpustats.accounting.health.signs import PERIOD, Check, Kind, Sign
from gpustats.accounting.samples import CEILINGS, Floats, Metric


class Counter(Enum):
    CLOCK = auto()  # MHz
    CLOCK_REASONS = auto()  # a mask of bits
    THERMAL_VIOLATION = auto()  # nanoseconds
    XID = auto()
    REMAP_FAILURE = auto()
    UNCORRECTABLE_ROWS = auto()
    CORRECTABLE_ROWS = auto()
    DOUBLE_BIT_ERRORS = auto()
    PCIE_REPLAYS = auto()


HIGHEST_COUNT = 2_000_000_000  # DCGM's blank values start at 2,147,483,632
HIGHEST_VALID = dict.fromkeys(Counter, HIGHEST_COUNT) | {
    Counter.CLOCK: 10_000,
    Counter.CLOCK_REASONS: 0xFFFF,
    Counter.THERMAL_VIOLATION: 10**18,
    Counter.XID: CEILINGS[Metric.XID],
    Counter.REMAP_FAILURE: 1,
}
CHECKS = {
    Counter.CLOCK: Check.CLOCK,
    Counter.CLOCK_REASONS: Check.CLOCK,
    Counter.REMAP_FAILURE: Check.REMAP_FAILURE,
    Counter.UNCORRECTABLE_ROWS: Check.MEMORY,
    Counter.DOUBLE_BIT_ERRORS: Check.MEMORY,
    Counter.PCIE_REPLAYS: Check.PCIE,
}
KIND_OF_RISE = {
    Counter.UNCORRECTABLE_ROWS: Kind.UNCORRECTABLE_ROWS,
    Counter.CORRECTABLE_ROWS: Kind.CORRECTABLE_ROWS,
    Counter.DOUBLE_BIT_ERRORS: Kind.DOUBLE_BIT_ERRORS,
    Counter.PCIE_REPLAYS: Kind.PCIE_REPLAYS,
}
CUMULATIVE = (*KIND_OF_RISE, Counter.THERMAL_VIOLATION)
LOOK_BACK_PERIODS = 12  # for the value that a counter had before a gap
LEAST_REPLAYS = 8 * PERIOD // 60  # DCGM's own health check allows 8 a minute


class Values:
    """Each counter's value by card, at the end of each period. NaN is unknown, or a 0 that was not fetched."""

    def __init__(self, cards: CardMinutes) -> None:
        self.first_moment = cards.start + PERIOD - LOOK_BACK_PERIODS * PERIOD
        shape = len(cards.places), LOOK_BACK_PERIODS + cards.periods
        self._values = {counter: np.full(shape, np.nan) for counter in Counter}

    def add(self, counter: Counter, rows: list[int], moments: Floats, values: Floats) -> None:
        """Takes parallel arrays. Of several series of one card, the highest valid value counts."""
        columns = np.rint((moments - self.first_moment) / PERIOD).astype(int)
        table = self._values[counter]
        is_valid = (values >= 0) & (values <= HIGHEST_VALID[counter]) & (columns >= 0) & (columns < table.shape[1])
        np.fmax.at(table, (np.array(rows)[is_valid], columns[is_valid]), values[is_valid])

    def of(self, counter: Counter) -> Floats:
        return self._values[counter][:, LOOK_BACK_PERIODS:]

    def rises(self, counter: Counter) -> Floats:
        """Returns how far a counter rose from its last known value. After a reset, that is negative."""
        table = self._values[counter]
        before = np.full_like(self.of(counter), np.nan)
        for back in range(LOOK_BACK_PERIODS, 0, -1):
            earlier = table[:, LOOK_BACK_PERIODS - back : -back]
            before = np.where(np.isnan(earlier), before, earlier)
        return self.of(counter) - before

    def rows_without_a_past(self) -> set[int]:
        """Returns the cards with a count whose value one period earlier is unknown."""
        rows = set()
        for counter in CUMULATIVE:
            before = self._values[counter][:, LOOK_BACK_PERIODS - 1 : -1]
            rows.update(np.flatnonzero(((self.of(counter) > 0) & np.isnan(before)).any(axis=1)).tolist())
        return rows


def signs(cards: CardMinutes, values: Values) -> Iterator[Sign]:
    codes = np.nan_to_num(values.of(Counter.XID))
    for code in np.unique(codes[codes > 0]).tolist():
        yield from cards.signs(Kind.XID_SHOWN, codes == code, value=int(code))
    yield from cards.signs(Kind.WORKED, (codes > 0) & cards.is_busy)
    yield from cards.signs(Kind.REMAP_FAILURE, values.of(Counter.REMAP_FAILURE) > 0)

    for counter, kind in KIND_OF_RISE.items():
        rises = values.rises(counter)
        least = LEAST_REPLAYS if counter == Counter.PCIE_REPLAYS else 1
        for row, period in np.argwhere(rises >= least).tolist():
            start = cards.start + period * PERIOD
            total = int(values.of(counter)[row, period])
            yield Sign(cards.places[row], kind, start, start + PERIOD, int(rises[row, period]), total)
