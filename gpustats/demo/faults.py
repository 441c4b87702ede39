"""What a sick card shows. Each fault comes back before the card can recover, so the demo always has it."""

import numpy as np

from gpustats.demo.hardware import Fault
from gpustats.demo.series import Floats, Mask, noise

HOUR = 3600
XID_GSP_TIMEOUT = 119
FROZEN_READINGS = {
    "DCGM_FI_DEV_POWER_USAGE": 287.4,
    "DCGM_FI_DEV_GPU_TEMP": 66,
    "DCGM_FI_DEV_SM_CLOCK": 2520,
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 81_244_107_315,  # only this counter can show a freeze
    "DCGM_FI_DEV_FB_USED": 30_112,
    "DCGM_FI_DEV_FB_FREE": 15_356,
    "DCGM_FI_DEV_GPU_UTIL": 91,
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0.91,
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.4,
}


def is_hung(fault: Fault | None, times: Floats) -> Mask:
    """A card with the XID is reset every 6 hours, and works for 10 minutes."""
    return (times % (6 * HOUR) >= 600) & (fault is Fault.XID)


def is_missing(fault: Fault | None, times: Floats) -> Mask:
    """A missing card shows for a minute every 12 hours, or no history would know of it."""
    return (times % (12 * HOUR) >= 60) & (fault is Fault.MISSING)


def with_fault(fault: Fault | None, metrics: dict[str, Floats], times: Floats) -> dict[str, Floats]:
    """Returns a device's metrics as its card's fault changes them."""
    match fault:
        case Fault.XID:
            return metrics | {"DCGM_FI_DEV_XID_ERRORS": XID_GSP_TIMEOUT * is_hung(fault, times).astype(np.float64)}
        case Fault.THROTTLED:
            is_busy = metrics["DCGM_FI_DEV_GPU_UTIL"] > 0
            celsius = (92 + noise("throttled", times)).round()
            return metrics | {
                "DCGM_FI_DEV_SM_CLOCK": np.where(is_busy, 645, metrics["DCGM_FI_DEV_SM_CLOCK"]),
                "DCGM_FI_DEV_GPU_TEMP": np.where(is_busy, celsius, metrics["DCGM_FI_DEV_GPU_TEMP"]),
            }
        case Fault.FROZEN:
            return metrics | {name: np.full(len(times), float(value)) for name, value in FROZEN_READINGS.items()}
    return metrics


def counters(fault: Fault | None, times: Floats) -> dict[str, Floats]:
    """Returns dcgm-exporter's default health counters. Those that rise start again now and then."""
    zeros = np.zeros(len(times))
    bad_rows = times // (12 * HOUR) % 256 if fault is Fault.MEMORY_ERRORS else zeros
    replays = times % (24 * HOUR) // 4 if fault is Fault.PCIE_ERRORS else zeros
    return {
        "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": bad_rows,
        "DCGM_FI_DEV_ROW_REMAP_FAILURE": zeros + (fault is Fault.REMAP_FAILURE),
        "DCGM_FI_DEV_PCIE_REPLAY_COUNTER": replays,
    }
