"""Exact money. Amounts are whole cents, since SQLite would store a decimal as a float."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from gpustats.accounting.measurements import HOUR
from gpustats.lib.errors import UserError

# Times are floats, so a sum that is exactly on half a cent may come out a hair under it.
NOISE_SECONDS = Fraction(1, 1_000_000)
MOST_NOISE_CENTS = Fraction(1, 1000)
AMOUNT = re.compile(r"[+-]?(?:[0-9]{1,12}(?:\.[0-9]{0,2})?|\.[0-9]{1,2})")


def cost_in_cents(seconds: float, rate: Decimal) -> int:
    """Returns hours × rate, rounded half up."""
    cents_per_second = Fraction(rate) * 100 / HOUR
    noise_cents = min(NOISE_SECONDS * cents_per_second, MOST_NOISE_CENTS)
    return math.floor(Fraction(seconds) * cents_per_second + noise_cents + Fraction(1, 2))


def divide(cents: int, seconds: Sequence[float]) -> list[int]:
    """Divides an amount in proportion to some times. The cents left over go to the largest remainders."""
    weights = [max(round(time / float(NOISE_SECONDS)), 1) for time in seconds]
    total_weight = sum(weights)
    shares = [cents * weight // total_weight for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda index: -(cents * weights[index] % total_weight))
    for index in by_remainder[: cents - sum(shares)]:
        shares[index] += 1
    return shares


def parse(amount: str) -> int:
    """Returns the cents of an amount as a person typed it."""
    if not AMOUNT.fullmatch(amount.strip()):
        raise UserError(
            f"{amount[:40]!r} is not an amount",
            "write it like 12.50 or -12.50, with no comma and at most 12 digits and 2 decimals",
        )
    return int(Decimal(amount.strip()).scaleb(2))


def text(cents: int) -> str:
    """Returns an amount such as -12.50."""
    return str(Decimal(cents).scaleb(-2))


def rate_text(rate: Decimal) -> str:
    """Returns a rate with all its digits, and at least two decimals."""
    whole, _, decimals = f"{rate:f}".partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2}"
