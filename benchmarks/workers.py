"""One-minute captures of 100,000 GPUs on PostgreSQL: the part that workers share, and the part that they cannot."""

import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import record
from tests.support.product import MIDNIGHT, installed
from tests.support.services import LOCAL, prometheus, redis, sql
from tests.support.workload import load, simulate

GPUS = 100_000
MINUTES = 4
FIRST_MINUTES = 11  # a job that has been seen for less than ten is linked afresh by every capture
RUNS_AT_ONCE = 4000
SERIAL_LIMIT_SECONDS = 20
MEASURED_GPUS = "SELECT sum(cards) FROM gpustats_node"


def prometheus_cpu_seconds(url: str) -> float:
    lines = LOCAL.open(f"{url}/metrics").read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds_total"))


def run() -> None:
    start, end = MIDNIGHT, MIDNIGHT + 60 * (FIRST_MINUTES + MINUTES) + 60
    runs = simulate(GPUS, start, end, seed=3)
    with prometheus() as url, redis() as redis_url, installed(url, "postgres") as product:
        # With Redis set, a site that does not know its size yet shards its first capture too.
        settings = {"DJANGO_SETTINGS_MODULE": "gpustats.settings", "REDIS_URL": redis_url}
        for first in range(0, len(runs), RUNS_AT_ONCE):
            load(url, runs[first : first + RUNS_AT_ONCE], start, end)
        moments = [str(start + 60 * (FIRST_MINUTES + minute) + 67) for minute in range(MINUTES)]
        command = [sys.executable, "-P", str(Path(__file__).with_name("timed_captures.py")), *moments]
        minutes = []
        with subprocess.Popen(command, env=product.env | settings, cwd=product.folder, stdout=subprocess.PIPE) as timed:
            assert timed.stdout
            used = prometheus_cpu_seconds(url)
            for line in timed.stdout:
                before, used = used, prometheus_cpu_seconds(url)
                minutes.append(json.loads(line) | {"prometheus_cpu": used - before})
        assert len(minutes) == MINUTES, "a capture failed"
        record("GPUs found", int(sql(product.env["SLURM_JOB_METRICS_DATABASE_URL"], MEASURED_GPUS)))
    # The first capture also makes every node and job.
    usual = {name: statistics.median(minute[name] for minute in minutes[1:]) for name in minutes[-1]}
    record("reading the shards, CPU seconds a minute", usual["shards_cpu"])
    record("Prometheus, CPU seconds a minute", usual["prometheus_cpu"])
    record("the serial part, seconds a minute", usual["serial"], SERIAL_LIMIT_SECONDS)
    record("upkeep, a task of its own, seconds", usual["upkeep"], detail=f"first {minutes[0]['upkeep']:.0f} s")
    record("workers that fit a capture in a minute", math.ceil(usual["shards_cpu"] / max(60 - usual["serial"], 1)))
    record("a worker's peak MiB", minutes[-1]["worker_mib"])
    record("the writer's peak MiB, with upkeep", minutes[-1]["writer_mib"])
