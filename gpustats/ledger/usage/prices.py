"""What a GPU-hour costs."""

from collections.abc import Iterable
from datetime import date, tzinfo
from functools import cache
from typing import NamedTuple

from gpustats.accounting.gpu_models import names_model
from gpustats.ledger.models import Price
from gpustats.ledger.usage.owners import Owner
from gpustats.lib import quick, times


class Rank(NamedTuple):
    """What decides between prices that apply to the same GPU time. They are compared in turn, and the highest wins."""

    names_qos: bool
    names_partition: bool
    names_cluster: bool
    model_length: int  # "A100 80GB" beats "A100"
    since: date
    id: int  # the one that was set last


def rank(price: Price) -> Rank:
    return Rank(bool(price.qos), bool(price.partition), bool(price.cluster), len(price.model), price.since, price.id)


class PriceList:
    """The site's prices, read once, or those that are given. It is false if there are none.

    Each takes effect at midnight in `zone`, by default the site's.
    """

    def __init__(self, prices: Iterable[Price] | None = None, zone: tzinfo | None = None) -> None:
        ranked = sorted(quick.rows(Price) if prices is None else prices, key=rank, reverse=True)
        self.prices = [(times.midnight(price.since, zone), price) for price in ranked]
        self._matching = cache(self._find_matching)

    def __bool__(self) -> bool:
        return bool(self.prices)

    @property
    def changes(self) -> list[float]:
        """The moments at which a price takes effect."""
        return [since for since, _ in self.prices]

    def find(self, model: str, owner: Owner, moment: float) -> Price | None:
        """Returns the price that applies to an owner's time on a model at a moment, if any does."""
        for since, price in self.matching(model, owner):
            if since <= moment:
                return price
        return None

    def per_hour(self, model: str, owner: Owner, moment: float) -> float | None:
        """Returns the rate of the price that `find` gives."""
        price = self.find(model, owner, moment)
        return None if price is None else float(price.per_gpu_hour)

    def matching(self, model: str, owner: Owner) -> list[tuple[float, Price]]:
        """Returns the prices for an owner's time on a model, each with when it takes effect, the highest rank first."""
        return self._matching(model, owner.partition, owner.qos, owner.cluster)

    def _find_matching(self, model: str, partition: str, qos: str, cluster: str) -> list[tuple[float, Price]]:
        return [
            (since, price)
            for since, price in self.prices
            if _allows(price.partition, partition)
            and _allows(price.qos, qos)
            and _allows(price.cluster, cluster)
            and names_model(price.model, model)
        ]


def _allows(name_in_price: str, name: str) -> bool:
    return name_in_price.casefold() in ("", name.casefold())
