"""100,000 GPUs on PostgreSQL and Celery: the part of a capture that workers share, and the part that they cannot."""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.timing import peak_mib, record, timed_tasks
from tests.support.product import MIDNIGHT, Product, installed
from tests.support.services import LOCAL, prometheus, redis, sql
from tests.support.workload import load, simulate

GPUS = 100_000
MINUTES = 3  # the usual ones, between the first capture and the one that crosses midnight
FIRST_MINUTES = 11  # a job that has been seen for less than ten is linked afresh by every capture
RUNS_AT_ONCE = 4000
SERIAL_LIMIT_SECONDS = 20
MEASURED_GPUS = "SELECT sum(cards) FROM gpustats_node"
SETTLED_HOURS = "SELECT count(*) FROM gpustats_hour WHERE is_settled AND has_data"


def prometheus_cpu_seconds(url: str) -> float:
    lines = LOCAL.open(f"{url}/metrics").read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds_total"))


def cpu_seconds(pid: int) -> float:
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def worker(product: Product) -> Iterator[int]:
    """Yields the id of a Celery worker that is one process."""
    command = [sys.executable, "-m", "celery", "--app=gpustats.celery", "--quiet", "worker", "--pool=solo"]
    env = product.env | {"DJANGO_SETTINGS_MODULE": "gpustats.settings", "PYTHONWARNINGS": "ignore"}
    with subprocess.Popen(command, env=env, cwd=product.folder) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def run() -> None:
    start, end = MIDNIGHT - 60 * (FIRST_MINUTES + MINUTES + 1), MIDNIGHT + 120
    moments = [start + 60 * (FIRST_MINUTES + minute) + 67 for minute in range(MINUTES + 2)]
    runs = simulate(GPUS, start, end, seed=3)
    with (
        prometheus() as url,
        redis() as redis_url,
        installed(url, "postgres", REDIS_URL=redis_url) as product,
        worker(product) as pid,
    ):
        for first in range(0, len(runs), RUNS_AT_ONCE):
            load(url, runs[first : first + RUNS_AT_ONCE], start, end)

        def costs(task: str, *moments: int) -> Iterator[dict[str, float]]:
            """Runs a task in a new process, and adds what the worker and Prometheus spent on it."""
            worker_cpu, prometheus_cpu = cpu_seconds(pid), prometheus_cpu_seconds(url)
            for cost in timed_tasks(product, task, *moments):
                cost["shards_cpu"] = cost["own_shards_cpu"] + cpu_seconds(pid) - worker_cpu
                cost["prometheus_cpu"] = prometheus_cpu_seconds(url) - prometheus_cpu
                worker_cpu, prometheus_cpu = cpu_seconds(pid), prometheus_cpu_seconds(url)
                yield cost

        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        (first_capture,) = costs("capture", moments[0])
        record("GPUs found", int(sql(database, MEASURED_GPUS)))
        record_once("the first capture", first_capture)
        *minutes, across_the_hour = costs("capture", *moments[1:])
        record_minutes(minutes)
        record_once("the capture across the hour", across_the_hour, SERIAL_LIMIT_SECONDS)
        record_once("settling", *costs("settle", MIDNIGHT + 1000))
        assert int(sql(database, SETTLED_HOURS)) == 1
        record_once("the first upkeep", *costs("upkeep", moments[-1]))
        record("the worker's peak MiB", peak_mib(pid))


def record_minutes(minutes: list[dict[str, float]]) -> None:
    usual = {name: statistics.median(minute[name] for minute in minutes) for name in minutes[0]}
    record("reading the shards, CPU seconds a minute", usual["shards_cpu"])
    record("Prometheus, CPU seconds a minute", usual["prometheus_cpu"])
    record("the serial part, seconds a minute", usual["serial"], SERIAL_LIMIT_SECONDS)
    record("the whole capture, seconds", usual["seconds"])
    record("workers that fit a capture in a minute", math.ceil(usual["shards_cpu"] / max(60 - usual["serial"], 1)))
    record("peak MiB of the process that stores", minutes[-1]["peak_mib"])


def record_once(name: str, cost: dict[str, float], limit: float | None = None) -> None:
    detail = f"of {cost['seconds']:.0f} s; {cost['shards_cpu']:.0f} CPU seconds in shards; {cost['peak_mib']:.0f} MiB"
    record(f"{name}, serial seconds", cost["serial"], limit, detail)
