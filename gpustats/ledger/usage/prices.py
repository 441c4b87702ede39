"""What a GPU-hour costs."""

from datetime import date
from functools import cache

from gpustats.accounting.gpu_models import names_model
from gpustats.ledger.models import Price
from gpustats.lib import quick, times


class PriceList:
    """The site's prices, read once. It is false if there are none."""

    def __init__(self) -> None:
        prices = sorted(quick.rows(Price), key=_precedence, reverse=True)
        self.prices = [(times.midnight(price.since), price) for price in prices]
        self.per_hour = cache(self._per_hour)

    def __bool__(self) -> bool:
        return bool(self.prices)

    @property
    def changes(self) -> list[float]:
        """The moments at which a price takes effect."""
        return [since for since, _ in self.prices]

    def _per_hour(self, model: str, partition: str, moment: float) -> float | None:
        """Returns the price of a GPU-hour at a moment, or None if no price applies."""
        for since, price in self.prices:
            is_for_partition = price.partition.casefold() in ("", partition.casefold())
            if since <= moment and is_for_partition and names_model(price.model, model):
                return float(price.per_gpu_hour)
        return None


def _precedence(price: Price) -> tuple[bool, int, date, int]:
    """Ranks the prices that apply to the same GPU time. The highest wins."""
    return (
        bool(price.partition),  # a partition's price beats a general one
        len(price.model),  # then "A100 80GB" beats "A100"
        price.since,  # then the one that took effect last
        price.id,  # then the one that was set last
    )
