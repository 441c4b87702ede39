"""What a run does to each of its devices."""

from dataclasses import dataclass
from random import Random

import numpy as np

from gpustats.demo.run import Kind, Run
from gpustats.demo.series import Floats, Mask, noise

XID_ECC_ERROR = 48
EXPORTER_RESTART_SECONDS = 3600
EXPORTER_LIFE_SECONDS = 180


@dataclass(frozen=True)
class Load:
    """Fractions of the device, and the code of its last XID error."""

    busy: Floats
    tensor: Floats
    memory: Floats
    xid: Floats


def load(run: Run, position: int, times: Floats) -> Load:
    """Returns what the run does to the device at `position` among its devices."""
    rng = Random(run.seed)
    age = times - run.start
    level, memory = _levels(run.kind, rng)
    tensor_part = rng.choice((0, 0.25, 0.45, 0.6, 0.7))
    loading_seconds = 15 if run.kind is Kind.SHORT else rng.uniform(40, 140)
    loaded = age >= loading_seconds
    working = ~checkpointing(run, times)
    xid = np.zeros(len(times))
    is_odd_device = position == rng.randrange(len(run.devices))
    match run.kind:
        case Kind.NEVER_USED:
            loaded[:] = False
        case Kind.UNUSED_GPUS:
            loaded &= position == 0
        case Kind.IDLE_START:
            loaded = times >= run.during(rng.uniform(0.35, 0.55))
        case Kind.IDLE_END:
            working &= times < run.during(rng.uniform(0.3, 0.6))
        case Kind.STALLS:
            working = ~waiting_for_data(run, times)
        case Kind.IMBALANCE if is_odd_device:
            level *= 0.42
        case Kind.UNLUCKY if len(run.devices) > 1 and not run.devices[position].fault:
            level *= 0.4  # it waits for its throttled peer
        case Kind.SHARED:
            working = noise(f"cell/{run.seed}", age // 300) > -0.2
        case Kind.HARDWARE_ERROR:  # the job dies soon after, and the GPU is reset
            broken = times >= run.end - 150
            working &= ~broken
            xid[broken & is_odd_device] = XID_ECC_ERROR
    drift = 0.025 * np.sin(age / rng.uniform(200, 900))
    jitter = 0.035 * noise(f"step/{run.job_id}", times) + 0.02 * noise(f"gpu/{run.job_id}/{position}", times)
    busy = np.clip(level + drift + jitter, 0.02, 1) * (loaded & working)
    memory_growth = np.minimum(1, 0.8 + age / 3000)
    return Load(busy=busy, tensor=busy * tensor_part, memory=memory * memory_growth * loaded, xid=xid)


def _levels(kind: Kind, rng: Random) -> tuple[float, float]:
    """Returns the utilization and memory while the job is at work."""
    if kind is Kind.OVERSIZED:
        return rng.uniform(0.07, 0.14), rng.uniform(0.04, 0.09)
    if kind is Kind.SHARED:
        return rng.uniform(0.15, 0.45), rng.uniform(0.08, 0.24)
    lowest = 0.62 if kind is Kind.HEALTHY else 0.85
    return rng.triangular(lowest, 0.99, 0.97), rng.uniform(0.45, 0.95)


def checkpointing(run: Run, times: Floats) -> Mask:
    period_seconds = 1500 + run.seed % 1800
    return (times - run.start) % period_seconds >= period_seconds - 45


def waiting_for_data(run: Run, times: Floats) -> Mask:
    period_seconds = 300 + run.seed % 240
    turn, phase = np.divmod(times - run.start, period_seconds)
    return phase / period_seconds > 0.52 + 0.1 * noise(f"stall/{run.seed}", turn)


def exporter_down(run: Run, times: Floats) -> Mask:
    """Marks the outage of the node's exporter that leaves a run with low coverage."""
    return (times >= run.during(0.15)) & (times < run.during(0.8)) & (run.kind is Kind.LOW_COVERAGE)


def exporter_crashed(times: Floats) -> Mask:
    """Marks when an exporter that keeps crashing is dead. It must live now and then, or no history would show it."""
    return times % EXPORTER_RESTART_SECONDS >= EXPORTER_LIFE_SECONDS
