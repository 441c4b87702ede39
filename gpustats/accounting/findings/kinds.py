"""The kinds of finding, and the thresholds that a site can set."""

from dataclasses import dataclass
from typing import NamedTuple

TITLES = {
    "never-used": "GPUs never used",
    "unused-gpus": "Some GPUs unused",
    "idle-start": "Idle at the start",
    "idle-end": "Idle at the end",
    "stalls": "Repeated waits",
    "imbalance": "Uneven GPUs",
    "oversized": "GPU too large",
    "hardware-error": "GPU error",
    "low-coverage": "Too little measured",
}


class Finding(NamedTuple):
    code: str
    message: str
    advice: str
    gpu_seconds: float  # what fixing it would recover; no second is in two findings


@dataclass(frozen=True)
class Thresholds:
    """Each is the setting GPUSTATS_FINDING_<NAME>."""

    shortest_minutes: float = 15
    coverage_percent: float = 50
    idle_percent: float = 2
    edge_minutes: float = 15
    edge_percent: float = 5
    stall_percent: float = 25
    imbalance_points: float = 25
    small_use_percent: float = 25
    small_memory_percent: float = 30
