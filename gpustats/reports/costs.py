"""Money and CO₂ as callers get them, for a job or a row of usage."""

from typing import TypedDict

from django.conf import settings

from gpustats.accounting import figures
from gpustats.ledger.usage.amounts import Amounts


class Costs(TypedDict):
    cost: float | None
    wastedCost: float | None
    energyCost: float | None
    co2Kg: float | None


def costs(sums: Amounts | None, energy_kwh: float | None) -> Costs:
    """Returns the rounded costs. One that lacks a price or a measurement is None."""
    sums = sums or Amounts()
    return {
        "cost": _rounded(sums.known_cost),
        "wastedCost": _rounded(sums.known_wasted_cost),
        "energyCost": _at_rate(energy_kwh, settings.PRICE_PER_KWH),
        "co2Kg": _at_rate(energy_kwh, settings.CO2_KG_PER_KWH),
    }


def unpriced_hours(sums: Amounts | None) -> float | None:
    """Returns the billable time that a cost lacks; None where there are no prices, or nothing is known to bill."""
    if sums is None or sums.known_unpriced is None:
        return None
    return figures.hours(sums.known_unpriced)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)


def _at_rate(energy_kwh: float | None, rate_per_kwh: float | None) -> float | None:
    if energy_kwh is None or rate_per_kwh is None:
        return None
    return _rounded(energy_kwh * rate_per_kwh)
