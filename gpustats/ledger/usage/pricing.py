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


def bill(amounts: Amounts, source: Source, is_allocated: bool, price: float | None, has_prices: bool) -> Amounts:
    """Returns the amounts with their cost, or as they are if it is unknown.

    A job pays for its allocation. Without one, it pays for the time that was measured or that a snapshot estimates.
    `is_allocated` says whether an allocation pays for this time: a measurement's own run's, or for a snapshot any of
    its job's. `price` is for one GPU-hour.
    """
    if source is Source.ALLOCATION:
        billable_seconds = amounts.allocated
    elif source is Source.UNSIZED_HOLD:
        return amounts  # only what was measured of it can be billed
    elif is_allocated:
        billable_seconds = 0  # the allocation pays, but the waste is known only from here
    elif source is Source.MEASUREMENT and not amounts.gpu:
        return amounts  # no reading was valid, which is not the same as free
    else:
        billable_seconds = amounts.gpu

    if not has_prices:
        return amounts
    if price is None:
        return amounts._replace(unpriced=billable_seconds)
    cost = billable_seconds * price / HOUR
    wasted_cost = (amounts.gpu - amounts.busy) * price / HOUR
    return amounts._replace(priced=1, cost=cost, wasted_cost=wasted_cost)
