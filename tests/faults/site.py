"""A small cluster's four hours, and ways to disturb the processes that read them."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import urllib.request
from pathlib import Path

import psycopg

from tests.support.product import HOUR, PROGRAM, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import LOCAL
from tests.support.stand_in import stand_in
from tests.support.workload import simulate

END = T + 4 * HOUR
RUNS = simulate(64, T, END, seed=12)
WHOLE = ("backfill", "--from", iso(T - HOUR), "--to", iso(END + HOUR))
DATABASE = "SLURM_JOB_METRICS_DATABASE_URL"


def query(product, statement):
    if url := product.env.get(DATABASE):
        connection = psycopg.connect(url, autocommit=True)
    else:
        connection = sqlite3.connect(Path(product.folder, "gpustats.sqlite3"), timeout=0.5, isolation_level=None)
    with contextlib.closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def figures(product):
    """GPU-hours and busy GPU-hours of each job, and of its measurements; and its GPUs in the original's table."""
    sums = "sum(gpu_seconds) / 3600, sum(busy_seconds) / 3600, count(*)"
    rows = query(
        product,
        f"""SELECT 'job', raw_id, {sums} FROM gpustats_job GROUP BY raw_id
        UNION ALL SELECT 'measured', raw_id, sum(gpu_seconds * share) / 3600, sum(busy_seconds * share) / 3600, 0
            FROM gpustats_measurement GROUP BY raw_id
        UNION ALL SELECT 'original', job_id, gpu_count, avg_utilization / 100.0, 0 FROM job_gpu_metrics""",
    )
    return {(*row[:2], column): float(value) for row in rows for column, value in enumerate(row[2:])}


@contextlib.contextmanager
def started(product, *arguments, **settings):
    """Runs a command, and on leaving sends SIGKILL to it and its children. What it says goes to the file `log`."""
    with open(Path(product.folder, "log"), "a") as log:
        options = {"env": product.env | settings, "cwd": product.folder, "stdout": log, "stderr": log}
        process = subprocess.Popen([PROGRAM, *arguments], start_new_session=True, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def log_of(product):
    return Path(product.folder, "log").read_text()


@contextlib.contextmanager
def stalled_writes(product):
    """Locks the table that a write comes to last. Yields a count of the transactions that have written and wait."""
    waiting = "wait_event = 'relation' AND backend_xid IS NOT NULL AND datname = current_database()"
    with contextlib.closing(psycopg.connect(product.env[DATABASE])) as holder:
        holder.execute("LOCK job_gpu_metrics IN SHARE MODE")
        yield lambda: len(query(product, f"SELECT 1 FROM pg_stat_activity WHERE {waiting}"))


def proxy(source, change):
    """A stand-in for a Thanos querier, which passes each form and its reply through `change`."""

    def answer(request, form):
        reply = json.load(LOCAL.open(urllib.request.Request(source + request.path, form or None)))
        return 200, [json.dumps(change(form.decode(), reply)).encode()]

    return stand_in(answer)
