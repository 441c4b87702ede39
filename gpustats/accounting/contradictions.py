"""Finds the readings that a card's other sensors contradict."""

import math

import numpy as np

from gpustats.accounting import gpu_models
from gpustats.accounting.devices import Device
from gpustats.accounting.measurements import IDLE_BELOW
from gpustats.accounting.samples import Floats, Ints, Mask
from gpustats.accounting.step_functions import SHIFT, TIME, distinct, firsts

# An exporter may refresh its values as seldom as every five minutes, however often it is scraped.
FROZEN_AFTER_SECONDS = 310
MOST_OF_RATED_POWER = 0.5


def working_watts(device: Device) -> float:
    """The power above which a device cannot be idle. Infinite where power proves nothing."""
    model = gpu_models.find(device.model)
    # An instance's power is its whole card's.
    if device.instance or not model or not model.rated_watts:
        return math.inf
    return max(MOST_OF_RATED_POWER * model.rated_watts, model.resting_watts or 0)


def is_amd(device: Device) -> bool:
    model = gpu_models.find(device.model)
    return model is not None and model.is_amd


def stuck_at_zero(devices: list[Device], device: Ints, utilization: Floats, from_engine: Mask, power: Floats) -> Mask:
    """Marks the readings at which GR_ENGINE_ACTIVE or AMD's activity says idle while power says busy."""
    can_stick = from_engine | np.array([is_amd(each) for each in devices])[device]
    limit = np.array([working_watts(each) for each in devices])[device]
    return np.asarray(can_stick & (utilization < IDLE_BELOW) & (power > limit))


def standing_still(card_keys: Ints, follows_on: Mask, energy: Floats, sensors: list[Floats]) -> tuple[Ints, Mask]:
    """For how many milliseconds nothing on each reading's card has changed, and whether it may be for longer.

    `follows_on` marks the readings that start where their device's last one ends. Only the past counts, so that
    capture, which has no future to look at, agrees with a backfill. A card with no energy counter is never still.
    """
    is_same = follows_on.copy()
    is_same[1:] &= energy[1:] == energy[:-1]
    if not is_same.any():
        return np.zeros(len(card_keys), np.int64), is_same
    for values in sensors:
        is_same[1:] &= (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    changes = distinct(card_keys[~is_same])
    latest = np.searchsorted(changes, card_keys, "right") - 1
    since_first_reading = is_same & firsts(changes >> SHIFT)[latest]
    return (card_keys - changes[latest]) & TIME, since_first_reading
