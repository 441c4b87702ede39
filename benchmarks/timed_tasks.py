"""Usage, in an installation: timed_tasks.py TASK MOMENT... Runs the task as of each moment, and prints what it cost.

With REDIS_URL it shares the shards with the Celery workers, as the task that asks for a window does.
"""

import json
import math
import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import django

django.setup()

from gpustats.ledger import upkeep  # noqa: E402
from gpustats.ledger.ingest import capture, fetch, settling, shards  # noqa: E402
from gpustats.ledger.linking.job_writer import Changes  # noqa: E402
from gpustats.scheduling import shared_shards  # noqa: E402


def settle() -> None:
    """Does not wait for a pause between captures, as the periodic task would."""
    with fetch.reader() as reader:
        settling.settle_closed_hours(reader, int(time.time()), math.inf, Changes())


TASKS = {"capture": lambda: capture.capture(settles=False), "settle": settle, "upkeep": upkeep.on_schedule}


def timed(task: Callable[[], object]) -> dict[str, float]:
    costs: Any = Counter()

    def counted(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            began, cpu_before = time.perf_counter(), time.process_time()
            result = work(*arguments)
            costs[name] += time.perf_counter() - began
            costs[f"{name}_cpu"] += time.process_time() - cpu_before
            return result

        return run

    with (
        shards.read_by(counted("shards", shared_shards.read_all)),
        patch("pickle.loads", counted("joining", pickle.loads)),
    ):
        counted("seconds", task)()
    return {
        "seconds": costs["seconds"],
        "serial": costs["seconds"] - costs["shards"] + costs["joining"],
        "own_shards_cpu": costs["shards_cpu"] - costs["joining_cpu"],
    }


if __name__ == "__main__":
    _, name, *moments = sys.argv
    for moment in moments:
        time.time = lambda: int(moment)  # noqa: B023
        print(json.dumps(timed(TASKS[name])), flush=True)
        input()  # so that the costs of other processes can be read before the next run
