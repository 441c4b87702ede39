"""A seeded, simulated cluster with a realistic job mix, and the true figures of its jobs."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tests.support.cluster import STALE, Device, Run, Series
from tests.support.product import Product, expect
from tests.support.services import write

# Run times of Microsoft's Philly trace, in seconds, at every fifth percentile and at the 99th.
RUN_TIMES = [
    0, 48, 61, 68, 76, 131, 229, 428, 630, 889, 1186, 1500,
    1871, 2242, 2590, 3342, 4700, 6300, 12860, 49969, 287333,
]  # fmt: skip
JOB_SIZES = {1: 30, 2: 20, 4: 15, 8: 25, 16: 10}  # GPUs per job: percent of node pairs


@dataclass(frozen=True)
class Truth:
    """What the samples in Prometheus say of a job."""

    gpu_hours: float
    utilization: float
    gpus: int


def simulate(gpus: int, start: float, end: float, seed: int) -> list[Run]:
    rng = random.Random(seed)
    runs: list[Run] = []
    for pair in range(gpus // 16):
        devices = [Device(f"g{2 * pair + n // 8:04d}", n % 8) for n in range(16)]
        (size,) = rng.choices(list(JOB_SIZES), list(JOB_SIZES.values()))
        for first in range(0, 16, size):
            lane = devices[first : first + size]
            now = start - 7 * 86_400  # so that the window opens on a cluster already in use
            while now < end:
                length, pause = _run_time(rng), rng.expovariate(1 / 400)
                job = Run(str(100_000 + len(runs)), lane, now, now + length, _habit(rng, length))
                job.memory_pct, job.watts = rng.randint(2, 95), rng.randint(70, 390)
                rest = Run("0", lane, job.end, job.end + pause, 0, memory_pct=0, watts=60)
                runs += [run for run in (job, rest) if run.end > start and run.start < end]
                now = rest.end
    return runs


def load(url: str, runs: list[Run], start: float, end: float, with_health: bool = False) -> None:
    for since in range(int(start), int(end), 1800):
        until = min(since + 1800, end)
        series = [each for run in runs for each in run.series(since, until)]
        write(url, series + list(_health_series(series)) if with_health else series)


def _health_series(series: list[Series]) -> Iterator[Series]:
    """Yields dcgm-exporter's default health counters. One card in eight has old PCIe replays."""
    for labels, samples in series:
        if labels["__name__"] == "DCGM_FI_DEV_GPU_UTIL":
            replays = 17 * (labels["gpu"] == "0")
            counts = dict.fromkeys(("UNCORRECTABLE_REMAPPED_ROWS", "CORRECTABLE_REMAPPED_ROWS", "ROW_REMAP_FAILURE"), 0)
            for name, count in (counts | {"PCIE_REPLAY_COUNTER": replays}).items():
                values = [(t, use if use is STALE else count) for t, use in samples]
                yield labels | {"__name__": f"DCGM_FI_DEV_{name}"}, values
            clocks = [(t, use if use is STALE else 1410 if use else 210) for t, use in samples]
            yield labels | {"__name__": "DCGM_FI_DEV_SM_CLOCK"}, clocks


def truths(runs: list[Run], start: float, end: float) -> dict[str, Truth]:
    found = {}
    for run in runs:
        scrapes = [device.scrapes(max(run.start, start), min(run.end, end)) for device in run.devices]
        readings = [run.utilization_at(position, time) for position, times in enumerate(scrapes) for time in times]
        if readings and run.job != "0":
            hours = len(readings) * run.devices[0].interval / 3600
            found[run.job] = Truth(hours, sum(readings) / len(readings), sum(map(bool, scrapes)))
    return found


def check_workload(product: Product, runs: list[Run], start: float, end: float) -> None:
    """Every job with a sample is there, with the figures that its samples give."""
    found = {job["jobId"]: job | job["totals"] for job in product.jobs()}
    wanted = truths(runs, start, end)
    assert found.keys() == wanted.keys()
    for job_id, truth in wanted.items():
        expect(found[job_id], gpuCount=truth.gpus, gpuHours=(truth.gpu_hours, 1e-4))
        expect(found[job_id], avgUtilization=(truth.utilization, 0.06))


def _run_time(rng: random.Random) -> float:
    step = rng.randrange(len(RUN_TIMES) - 1)
    low, high = max(RUN_TIMES[step], 1), RUN_TIMES[step + 1]
    return low * (high / low) ** rng.random()


def _habit(rng: random.Random, length: float) -> Callable[[int, float], float]:
    """How a job uses its GPUs. The habits and their weights are invented."""
    warm_up, level, period, salt = rng.uniform(10, 150), rng.randint(55, 96), rng.uniform(70, 900), rng.random()

    def training(position: int, t: float) -> float:
        paused = t < warm_up or t % period < 0.08 * period
        return 0 if paused else level + hash((position, t, salt)) % 9 - 4

    habits: dict[Callable[[int, float], float], int] = {
        training: 55,
        lambda p, t: training(p, t) if t % period > 0.6 * period else 0: 15,  # waits for data
        lambda p, t: training(p, t) // 4: 10,  # too small for the card
        lambda p, t: training(p, t) if t < length / 3 else 0: 8,  # left running
        lambda p, t: training(p, t) if p == 0 else 0: 6,  # uses only its first GPU
        lambda p, t: 0: 6,
    }
    return rng.choices(list(habits), list(habits.values()))[0]
