"""4,096 GPUs on PostgreSQL, as ratios to plain reads of the same Prometheus."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from benchmarks.timing import ask, command, compare, in_turn, post_capture, record, seconds, timed_tasks
from tests.support.cluster import Run
from tests.support.product import HOUR, Product, installed, iso
from tests.support.services import prometheus, sql
from tests.support.workload import load, simulate

GPUS = 4096
SIZE = "SELECT pg_database_size(current_database())"
HEALTH_TABLES = ("card", "sign", "illness", "harm")
HEALTH_SIZE = "SELECT " + " + ".join(f"pg_total_relation_size('gpustats_{table}')" for table in HEALTH_TABLES)
HEALTH_SECONDS = "SELECT seconds FROM gpustats_task WHERE name = 'health'"


def run() -> None:
    now = int(time.time())
    start, end = now - 2 * HOUR, now + 590
    runs = simulate(GPUS, start, end, seed=3)
    metrics = {labels["__name__"] for labels, _ in runs[0].series()}
    live = [run for run in runs if run.job != "0" and run.start < now - 600 and run.end > end]
    with prometheus() as url, installed(url, "postgres") as product:
        load(url, runs, start, end, with_health=True)

        def read(window: int, at: float | None = None) -> None:
            for metric in metrics:
                ask(url, f"{metric}[{window}s]", at)

        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        empty = int(sql(database, SIZE))
        baseline = seconds(lambda: (read(HOUR, now - HOUR), read(HOUR, now)))
        took, peak = command(product, "backfill", "--from", iso(start), "--to", iso(now))
        health_seconds = float(sql(database, HEALTH_SECONDS))
        compare("backfill of two hours, without health", took - health_seconds, baseline, 0.6)
        compare("what health adds to it", health_seconds, took - health_seconds, 0.25)
        record("backfill, peak MiB", peak, 1024)
        stored = int(sql(database, SIZE)) - empty
        health_bytes = int(sql(database, HEALTH_SIZE))
        record("bytes stored per GPU-hour", stored / (2 * GPUS), 1200)
        record("what health adds to them", health_bytes / (stored - health_bytes), 0.15)
        record("health's bytes per GPU, which do not grow by the hour", health_bytes / GPUS)

        turn = (now - 1800) // HOUR * HOUR
        with installed(url, "postgres") as other:
            *_, across = timed_tasks(other, "capture", turn - 30, turn + 30, turn + 90)
        compare("capture across the hour", across["seconds"], seconds(lambda: read(300, turn + 90), 3), 0.75)

        product.run("capture")
        with product.serving():
            time.sleep(61)
            baseline = seconds(lambda: read(300), 3)
            compare("capture of one minute", seconds(lambda: post_capture(product)), baseline, 0.75)
            time.sleep(10)  # the reviews that follow a capture
            routes(product, url, live)
        with product.serving(capture=True, GPUSTATS_CAPTURE_INTERVAL="15"):
            crowd(product, live)


def routes(product: Product, url: str, live: list[Run]) -> None:
    runs, small = cycle(live), f'DCGM_FI_DEV_GPU_UTIL{{hpc_job="{live[0].job}"}}'
    for name, path, query, rounds, limit in [
        ("running job", lambda: f"/api/gpu?job_id={next(runs).job}", small, 20, 7),
        ("node", lambda: f"/api/gpu/node?name={next(runs).devices[0].host}", small, 20, 6),
        ("report", lambda: "/api/gpu/report", "DCGM_FI_DEV_GPU_UTIL", 3, 0.15),
    ]:
        compare(
            name, *in_turn(lambda path=path: product.get(path()), lambda query=query: ask(url, query), rounds), limit
        )


def crowd(product: Product, live: list[Run]) -> None:
    deadline = time.monotonic() + 60

    def client(seed: int) -> list[tuple[int, float]]:
        rng, replies = random.Random(seed), []
        while (began := time.monotonic()) < deadline:
            run = rng.choice(live)
            paths = [f"/api/gpu?job_id={run.job}", f"/api/gpu/node?name={run.devices[0].host}", "/api/gpu/report"]
            (path,) = rng.choices([*paths, "/api/v1/jobs?limit=50", "/api/gpu"], [10, 10, 1, 1, 1])
            replies.append((product.request(path)[0], time.monotonic() - began))
        return replies

    with ThreadPoolExecutor(50) as pool:
        replies = [reply for own in pool.map(client, range(50)) for reply in own]
    statuses, waits = Counter(status for status, _ in replies), sorted(wait for _, wait in replies)
    detail = f"{len(replies)} requests, median {waits[len(waits) // 2]:.2f} s, slowest {waits[-1]:.2f} s"
    record("50 clients for a minute during captures, errors", len(replies) - statuses[200], 0, detail)
