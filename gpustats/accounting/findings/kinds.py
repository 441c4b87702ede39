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
# These follow from Slurm's record alone. They are never stored, and recover no GPU time.
REQUEST_TITLES = {
    "excess-memory": "More memory than needed",
    "excess-cpus": "More CPUs than needed",
    "excess-time": "Time limit far too long",
    "few-cpus": "Too few CPUs",
}
ALL_TITLES = TITLES | REQUEST_TITLES


class Finding(NamedTuple):
    code: str
    message: str
    advice: str
    gpu_seconds: float  # what fixing it would recover; no second is in two findings
    # What would have been enough, where the finding knows.
    needed_nodes: int | None = None
    needed_gpus: int | None = None  # on each node
    needed_gib: float | None = None  # of memory on each device, with headroom
    needed_use: float | None = None  # as a part of the whole card, with headroom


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
    excess_memory_percent: float = 30
    excess_cpus_percent: float = 20
    excess_time_percent: float = 20
    busy_cpus_percent: float = 80
