"""What a GPU-hour costs."""

import re
from functools import cache

from gpustats import quick, times
from gpustats.ledger.models import Price


class PriceList:
    def __init__(self) -> None:
        # The first that applies wins: a partition's own, then the closest model, then the latest.
        prices = sorted(quick.rows(Price), key=lambda p: (bool(p.partition), len(p.model), p.since), reverse=True)
        self.prices = [(times.midnight(price.since), price) for price in prices]
        self.per_hour = cache(self._per_hour)

    def __bool__(self) -> bool:
        return bool(self.prices)

    @property
    def changes(self) -> list[float]:
        return [since for since, _ in self.prices]

    def _per_hour(self, model: str, partition: str, moment: float) -> float | None:
        for since, price in self.prices:
            if since <= moment and price.partition in ("", partition) and names_model(price.model, model):
                return float(price.per_gpu_hour)
        return None


def names_model(words: str, model: str) -> bool:
    """By whole words, so that A10 is not taken for the A100."""
    return not words or bool(re.search(rf"(?<![a-z0-9]){re.escape(words.lower())}(?![a-z0-9])", model.lower()))
