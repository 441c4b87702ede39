"""The sums that usage is made of."""

from typing import NamedTuple


class Amounts(NamedTuple):
    """GPU time, energy and money, all of which can be added up. The fields are columns of the daily rollups."""

    gpu: float = 0  # measured GPU-seconds; a slice counts as its fraction of the card
    busy: float = 0  # the same, weighted by utilization
    idle: float = 0  # the part of `gpu` with no activity
    joules: float = 0
    powered: float = 0  # GPU-seconds with a reading of power
    measured: float = 0  # device-seconds with a valid reading; a slice counts as one device
    held: float = 0  # device-seconds that jobs held, measured or not
    allocated: float = 0  # GPU-seconds that Slurm allocated
    allocations: float = 0  # a count; 0 means that `allocated` is unknown
    priced: float = 0  # a count; 0 means that `cost` is unknown
    unpriced: float = 0  # billable GPU-seconds that none of the site's prices applies to
    cost: float = 0
    wasted_cost: float = 0
    unsized: float = 0  # device-seconds that are neither measured nor of a known fraction of a card
    billed: float = 0  # GPU-seconds to pay for, with a price or without

    @property
    def known_cost(self) -> float | None:
        """The cost, or None if no billable time had a price."""
        return self.cost if self.priced else None

    @property
    def known_wasted_cost(self) -> float | None:
        """The cost of the time that was not busy, or None if there is no cost or nothing was measured."""
        if not self.priced or not (self.gpu or self.wasted_cost):
            return None
        # A job's last reading outlasts its allocation, and a range may hold those few seconds alone.
        return min(max(self.wasted_cost, 0), self.cost)

    @property
    def known_unpriced(self) -> float | None:
        """The billable seconds that the cost lacks, or None if there are no prices or nothing is known to bill."""
        return self.unpriced if self.priced or self.unpriced else None
