"""What is billed, and what it costs."""

from enum import Enum, auto

from gpustats.accounting.measurements import HOUR
from gpustats.ledger.usage.amounts import Amounts


class Source(Enum):
    """How we know of some GPU time."""

    ALLOCATION = auto()  # Slurm gave it to a run, and we know how many cards that is
    MEASUREMENT = auto()
    SNAPSHOT = auto()  # the original dashboard's estimate
    UNSIZED_HOLD = auto()  # a gap in the readings, or Slurm gave a run an unknown fraction of a card


def billable_seconds(amounts: Amounts, source: Source, is_allocated: bool) -> float | None:
    """Returns the GPU-seconds to pay for, or None if that is unknown.

    A job pays for its allocation. Without one, it pays for the time that was measured or that a snapshot estimates.
    `is_allocated` says whether an allocation pays for this time: a measurement's own run's, or for a snapshot any of
    its job's.
    """
    if source is Source.ALLOCATION:
        return amounts.allocated
    if source is Source.UNSIZED_HOLD:
        return None  # only what was measured of it can be billed
    if is_allocated:
        return 0  # the allocation pays, but the waste is known only from here
    if source is Source.MEASUREMENT and not amounts.gpu:
        return None  # no reading was valid, which is not the same as free
    return amounts.gpu


def bill(amounts: Amounts, seconds: float | None, price: float | None, has_prices: bool) -> Amounts:
    """Returns the amounts with the cost of their billable seconds, or as they are if it is unknown.

    `price` is for one GPU-hour.
    """
    if seconds is None:
        return amounts
    if not has_prices:
        return amounts._replace(billed=seconds)
    if price is None:
        return amounts._replace(billed=seconds, unpriced=seconds)
    cost = seconds * price / HOUR
    wasted_cost = (amounts.gpu - amounts.busy) * price / HOUR
    return amounts._replace(billed=seconds, priced=1, cost=cost, wasted_cost=wasted_cost)
