"""Two hours of one-minute captures at 4,096 GPUs, with the clock and autovacuum both 15 times as fast."""

import subprocess
import sys
import time

from benchmarks.cluster import GPUS, SIZE
from benchmarks.timing import record
from tests.support.product import HOUR, MIDNIGHT, installed
from tests.support.services import postgres, prometheus, sql
from tests.support.workload import load, simulate

MINUTE = 4  # real seconds
CAPTURES = """
import sys, time, django
django.setup()
from gpustats.ledger.ingest import capture
for line in sys.stdin:
    time.time = lambda: int(line)
    capture.capture()
    print(flush=True)
"""


def run() -> None:
    runs = simulate(GPUS, MIDNIGHT, MIDNIGHT + 2 * HOUR + 1500, seed=3)
    with (
        prometheus() as url,
        postgres() as database,  # a server of its own, as its settings change
        installed(url, SLURM_JOB_METRICS_DATABASE_URL=database, DJANGO_SETTINGS_MODULE="gpustats.settings") as product,
    ):
        load(url, runs, MIDNIGHT, MIDNIGHT + 2 * HOUR + 1500)
        sql(database, f"ALTER SYSTEM SET autovacuum_naptime = {MINUTE}; SELECT pg_reload_conf()")
        sizes = [int(sql(database, SIZE))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(
            [sys.executable, "-c", CAPTURES], env=product.env, cwd=product.folder, **pipes
        ) as captures:
            for minute in range(1, 141):
                began = time.monotonic()
                print(MIDNIGHT + 60 * minute + 67, file=captures.stdin)
                assert captures.stdout.readline(), "capture failed"
                time.sleep(max(began + MINUTE - time.monotonic(), 0))
                sizes.append(int(sql(database, SIZE)))
    for minute in range(20, 141, 20):
        record(f"MB added after {minute} minutes", (sizes[minute] - sizes[0]) / 1e6)
    # By then the first hour has been settled, and its space is used again.
    record("growth in the second hour over that in the first", (sizes[140] - sizes[80]) / (sizes[60] - sizes[0]), 0.5)
