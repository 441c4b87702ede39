"""Whether the devices that were measured are the ones that a job was given."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import Protocol

from gpustats.accounting.samples import Floats

LEAST_DEVICE_COVERAGE = 0.5  # of the time for which the device should have been measured


class Doubt(StrEnum):
    """Why a job as a whole cannot be judged, as users read it."""

    UNMEASURED_GPUS = "Not all of the job's GPUs were measured."
    EXTRA_GPUS = "The exporter named the job on more GPUs or MIG slices than Slurm gave it."
    SICK_CARD = "A sick GPU hurt the job."


class HeldDevices(Protocol):
    """What is needed here of a hold."""

    start: float
    end: float
    devices: float
    run_id: int | None


def from_slurm(gpu_count: int, holds: Iterable[HeldDevices]) -> Doubt | None:
    """Compares the most devices that were seen at one time with the most that Slurm gave."""
    devices_by_run: dict[int, float] = defaultdict(float)
    for hold in holds:
        if hold.run_id is not None:
            devices_by_run[hold.run_id] += hold.devices
    granted = round(max(devices_by_run.values(), default=0))
    if not granted or gpu_count == granted:
        return None
    return Doubt.EXTRA_GPUS if gpu_count > granted else Doubt.UNMEASURED_GPUS


def from_devices(gpu_count: int, seen_seconds: Floats, measured_seconds: Floats) -> Doubt | None:
    """Looks for a device that was measured for much less of the job than the others. Arrays are by device."""
    has_moved = len(seen_seconds) > gpu_count  # then no device was held throughout
    expected_seconds = seen_seconds if has_moved else measured_seconds.max(initial=0)
    if (measured_seconds < LEAST_DEVICE_COVERAGE * expected_seconds).any():
        return Doubt.UNMEASURED_GPUS
    return None
