"""Finds the readings that a card's other sensors contradict."""

import math

import numpy as np

from gpustats.accounting import gpu_models
from gpustats.accounting.devices import Device
from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.samples import Floats, Ints, Mask
from gpustats.accounting.step_functions import distinct, firsts, owner_of, time_of

# An exporter may refresh its values as seldom as every five minutes, however often it is scraped.
FROZEN_AFTER_SECONDS = 310
WORKING_PART_OF_RATED_POWER = 0.5


def working_watts(device: Device) -> float:
    """Returns the power above which a device cannot be idle. Infinite where power proves nothing."""
    model = gpu_models.find(device.model)
    # An instance's power is its whole card's.
    if device.instance or not model or not model.rated_watts:
        return math.inf
    return max(WORKING_PART_OF_RATED_POWER * model.rated_watts, model.resting_watts or 0)


def is_amd(device: Device) -> bool:
    model = gpu_models.find(device.model)
    return model is not None and model.is_amd


def stuck_at_zero(
    devices: list[Device], device_of_reading: Ints, utilization: Floats, from_engine: Mask, power: Floats
) -> Mask:
    """Marks the readings at which GR_ENGINE_ACTIVE or AMD's activity says idle while power says busy."""
    is_on_amd = np.array([is_amd(device) for device in devices])[device_of_reading]
    limit_watts = np.array([working_watts(device) for device in devices])[device_of_reading]
    can_stick = from_engine | is_on_amd
    return np.asarray(can_stick & (utilization < IDLE_BELOW) & (power > limit_watts))


def standing_still(card_keys: Ints, follows_on: Mask, energy: Floats, sensors: list[Floats]) -> tuple[Ints, Mask]:
    """Returns the milliseconds since anything on each reading's card changed, and whether it may be longer.

    `follows_on` marks the readings that start where their device's last one ends. Only the past counts, so that
    capture, which has no future to look at, agrees with a backfill. A card with no energy counter is never still.
    """
    is_same = follows_on.copy()
    is_same[1:] &= energy[1:] == energy[:-1]
    if not is_same.any():
        return np.zeros(len(card_keys), np.int64), is_same
    for values in sensors:
        both_unknown = np.isnan(values[1:]) & np.isnan(values[:-1])
        is_same[1:] &= (values[1:] == values[:-1]) | both_unknown
    changes = distinct(card_keys[~is_same])
    last_change = np.searchsorted(changes, card_keys, "right") - 1
    still_ms = time_of(card_keys - changes[last_change])
    is_still_since_first_reading = is_same & firsts(owner_of(changes))[last_change]
    return still_ms, is_still_since_first_reading
