"""Tells a card that is held back by heat or a fault from one that rests or is at its power limit."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpustats.accounting import gpu_models
from gpustats.accounting.health.counters import Counter, Values
from gpustats.accounting.health.minutes import CardMinutes
from gpustats.accounting.health.signs import PERIOD
from gpustats.accounting.samples import Floats, Mask
from gpustats.accounting.timeline import Channel

LEAST_FULL_SPEED_MHZ = 1400  # about the lowest boost clock since Pascal
VERY_HOT_CELSIUS = 87
HOT_CELSIUS = 83
# The parts of full speed below which a busy card is throttled.
SLOW_IF_VERY_HOT = 0.8
SLOW_IF_HOT = 0.7
SLOW_IF_COOL = 0.5
CRAWL_MHZ = 500  # too slow for a cool card, even with no peer
NEARLY_FULL_SPEED = 0.95
AT_POWER_LIMIT = 0.95  # of the rated power
LEAST_VIOLATION_PART = 0.1  # of a period
# DCGM's clock event reasons.
HARDWARE_SLOWDOWN_BIT = 0x8
FAULT_BITS = HARDWARE_SLOWDOWN_BIT | 0x20 | 0x40 | 0x80  # heat as seen by software and by hardware, power brake
CHOSEN_BITS = 0x2 | 0x4  # a clock setting, the power limit


class Speeds(NamedTuple):
    """By card and period. Where a card was not busy, or has no clock, neither holds."""

    is_throttled: Mask
    is_unhindered: Mask


def judge(cards: CardMinutes, values: Values) -> Speeds:
    clock = values.of(Counter.CLOCK)
    clock = np.where(cards.is_busy & (clock > 0), clock, np.nan)
    peers_clock = _clock_of_peers(cards, clock)
    speed = clock / np.fmax(peers_clock, LEAST_FULL_SPEED_MHZ)  # the floor is for when all the peers are hot too

    reasons = np.nan_to_num(values.of(Counter.CLOCK_REASONS)).astype(int)
    violation_part = values.rises(Counter.THERMAL_VIOLATION) / (PERIOD * 1e9)
    driver_says_so = (reasons & FAULT_BITS > 0) | (violation_part >= LEAST_VIOLATION_PART)
    # A hardware slowdown that leaves the clock as it was is a passing change of power state.
    driver_says_so &= (reasons & FAULT_BITS != HARDWARE_SLOWDOWN_BIT) | ~(speed >= NEARLY_FULL_SPEED)

    rated_watts = np.array([_rated_watts(model) for model in cards.models])[:, None]
    is_limited = (reasons & CHOSEN_BITS > 0) | (cards.highest(Channel.POWER) >= AT_POWER_LIMIT * rated_watts)
    celsius = cards.highest(Channel.TEMPERATURE)
    is_overheated = (celsius >= VERY_HOT_CELSIUS) & (speed < SLOW_IF_VERY_HOT)
    is_slow = (celsius >= HOT_CELSIUS) & (speed < SLOW_IF_HOT)
    is_slow |= (clock < SLOW_IF_COOL * peers_clock) | (clock < CRAWL_MHZ)

    is_throttled = cards.is_busy & (driver_says_so | is_overheated | (is_slow & ~is_limited))
    return Speeds(is_throttled, is_unhindered=~np.isnan(clock) & ~is_throttled)


def _clock_of_peers(cards: CardMinutes, clock: Floats) -> Floats:
    """Returns the upper quartile of the busy cards of each card's model and cluster."""
    rows_by_group = defaultdict(list)
    for row, (place, model) in enumerate(zip(cards.places, cards.models, strict=True)):
        rows_by_group[place.cluster, model].append(row)
    peers_clock = np.full_like(clock, np.nan)
    for rows in rows_by_group.values():
        for period, clocks in enumerate(clock[rows].T):
            known = clocks[~np.isnan(clocks)]
            if len(known):
                peers_clock[rows, period] = np.quantile(known, 0.75, method="higher")
    return peers_clock


def _rated_watts(model_name: str) -> float:
    model = gpu_models.find(model_name)
    return model.rated_watts if model and model.rated_watts else math.inf
