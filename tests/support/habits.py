"""Seeded, noisy jobs, each built to have one known fault or none. The habits are invented."""

import random
from dataclasses import dataclass

from tests.support.cluster import Device, Run, cut, publish

UTIL = "DCGM_FI_DEV_GPU_UTIL"


@dataclass
class Habit:
    codes: set[str]
    series: list


def habit(code, job_id, start, rng: random.Random):
    """`code` is a finding's, or "" for a healthy job."""
    length, level = rng.uniform(1, 4) * 3600, rng.uniform(60, 98)
    count = rng.choice([2, 4, 8] if code in ("unused-gpus", "imbalance") else [1, 1, 2, 4, 8])
    interval = rng.choice([15, 30, 30, 60])
    devices = [Device(f"j{job_id}n{index // 4}", index % 4, interval=interval) for index in range(count)]
    warm_up, wind_down = rng.uniform(10, 480), rng.uniform(0, 240)
    every, pause = rng.uniform(900, 2400), rng.uniform(20, 120)
    odd = set(rng.sample(range(count), 1 if code == "imbalance" else rng.randint(1, max(count - 1, 1))))
    part, cycle, floor = rng.uniform(0.35, 0.7), rng.uniform(70, 900), rng.choice([0, 0, 4])
    slowdown, small, evaluation = rng.uniform(0.2, 0.5), rng.uniform(4, 20), rng.choice([1, 1, 0.55])
    gains = [rng.uniform(0.92, 1.03) for _ in devices]
    failure = length * part

    def use(gpu, t):
        idle = {
            "never-used": True,
            "unused-gpus": gpu in odd,
            "idle-start": t < length * part,
            "idle-end": t > length * (1 - part),
            "hardware-error": t > failure,
        }.get(code)
        if idle or t < warm_up or t > length - wind_down or t % every < pause:
            return rng.uniform(1, 8) if rng.random() < 0.02 else 0
        if code == "stalls" and t % cycle < part * cycle:
            return rng.uniform(0, floor)
        wanted = small if code == "oversized" else level * (slowdown if code == "imbalance" and gpu in odd else 1)
        wanted *= gains[gpu] * (evaluation if t % 1500 > 1300 else 1)
        return min(max(rng.gauss(wanted, 0.08 * wanted + 1), 0), 100)

    memory = rng.uniform(2, 22) if code == "oversized" else rng.uniform(5, 95)
    series = publish([Run(job_id, devices, start, start + length, use, memory, None, all_metrics=False)])
    if code == "hardware-error":
        labels, samples = next(one for one in series if one[0]["__name__"] == UTIL)
        codes = [(t, 79 * (t > start + failure)) for t, value in samples if value == value]
        series.append((labels | {"__name__": "DCGM_FI_DEV_XID_ERRORS"}, codes))
    outage = rng.uniform(0.55, 0.8) if code == "low-coverage" else rng.choice([0, 0, 0.05])
    return Habit({code} - {""}, cut(series, start + 0.1 * length, start + (0.1 + outage) * length))
