"""What a GPU-hour costs."""

from functools import cache

from gpustats.accounting.gpu_models import names_model
from gpustats.ledger.models import Price
from gpustats.lib import quick, times


class PriceList:
    def __init__(self) -> None:
        # The first that applies wins: a partition's own, then the closest model, then the latest, then the last set.
        prices = sorted(quick.rows(Price), key=lambda p: (bool(p.partition), len(p.model), p.since, p.id), reverse=True)
        self.prices = [(times.midnight(price.since), price) for price in prices]
        self.per_hour = cache(self._per_hour)

    def __bool__(self) -> bool:
        return bool(self.prices)

    @property
    def changes(self) -> list[float]:
        return [since for since, _ in self.prices]

    def _per_hour(self, model: str, partition: str, moment: float) -> float | None:
        for since, price in self.prices:
            is_for_partition = price.partition.casefold() in ("", partition.casefold())
            if since <= moment and is_for_partition and names_model(price.model, model):
                return float(price.per_gpu_hour)
        return None
