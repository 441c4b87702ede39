"""For each moment on its command line, captures and prints what that cost. `workers` runs it in an installation.

Two processes read the shards, and hand them back pickled, as Celery workers do.
"""

import json
import multiprocessing
import pickle
import resource
import sys
import time
from collections import Counter
from typing import Any

import django

django.setup()

from gpustats.ledger import upkeep  # noqa: E402
from gpustats.ledger.ingest import capture, fetch, shards  # noqa: E402


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def read_shard(shard: shards.Shard) -> tuple[bytes, float, float]:
    began = time.process_time()
    with fetch.reader() as reader:
        result = pickle.dumps(shards.read(reader, shard))
    return result, time.process_time() - began, peak_mib()


def timed_capture(pool: Any) -> dict[str, float]:
    costs: Any = Counter()

    def read_all(_: object, wanted: list[shards.Shard]) -> list[shards.ShardRead]:
        began = time.perf_counter()
        results, cpu_seconds, peaks = zip(*pool.map(read_shard, wanted, 1), strict=True)
        costs["shards_wall"] += time.perf_counter() - began
        costs["shards_cpu"] += sum(cpu_seconds)
        costs["worker_mib"] = max(peaks)
        return [pickle.loads(result) for result in results]

    began = time.perf_counter()
    with shards.read_by(read_all):
        capture.capture(settles=False)
    captured = time.perf_counter()
    upkeep.on_schedule()
    costs["serial"] = captured - began - costs["shards_wall"]
    costs["upkeep"] = time.perf_counter() - captured
    costs["writer_mib"] = peak_mib()
    return dict(costs)


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as workers:
        for moment in sys.argv[1:]:
            time.time = lambda: int(moment)  # noqa: B023
            print(json.dumps(timed_capture(workers)), flush=True)
