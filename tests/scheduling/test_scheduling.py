"""Capture runs by itself: under Celery with Redis, and under `serve` without."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.product import PROGRAM, installed
from tests.support.running import running_jobs
from tests.support.services import free_port, prometheus, redis, running, sql, wait_until, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


@pytest.fixture(scope="module")
def source():
    with prometheus() as url:
        write(url, running_jobs())
        yield url


def processes(product, word=""):
    """Those that run in this installation's folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "cwd").samefile(product.folder) and word.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


def serve(product):
    address = f"127.0.0.1:{free_port()}"
    product.url = f"http://{address}"
    return running([PROGRAM, "serve", "--bind", address], f"{product.url}/healthz", env=product.env, cwd=product.folder)


def test_a_worker_captures_again_and_again_and_serve_leaves_it_to(source):
    settings = {"GPUSTATS_CAPTURE_INTERVAL": "1"}
    with redis() as broker, installed(source, "postgres", REDIS_URL=broker, **settings) as product:
        database = product.env["SLURM_JOB_METRICS_DATABASE_URL"]
        repeated = "SELECT 1 FROM gpustats_task WHERE name = 'capture' AND runs >= 3 AND failures = 0"
        with serve(product), subprocess.Popen([PROGRAM, "worker"], env=product.env, cwd=product.folder) as worker:
            try:
                wait_until(lambda: sql(database, repeated), "the worker has captured three times")
                assert len(product.jobs()) == 5 and not processes(product, "gpustats.scheduling.schedule")
                assert product.get("/api/gpu/report")["data"]["systemMetrics"]["totalJobs"] == 5
            finally:
                worker.terminate()
        wait_until(lambda: not processes(product), "every process has ended")


def test_serve_keeps_one_scheduler_however_many_workers_it_has(source):
    with installed(source, GPUSTATS_WEB_WORKERS="4", GPUSTATS_CAPTURE_INTERVAL="1") as product:
        Path(product.folder, "numpy.py").write_text("raise SystemExit")  # a script that happens to lie there
        with serve(product):
            wait_until(lambda: len(product.jobs()) == 5, "the jobs are captured")
            (first,) = processes(product, "gpustats.scheduling.schedule")
            its_worker = int(Path(f"/proc/{first}/stat").read_text().rpartition(")")[2].split()[1])
            os.kill(its_worker, signal.SIGKILL)
            wait_until(
                lambda: (now := processes(product, "gpustats.scheduling.schedule")) and first not in now, "another runs"
            )
            assert len(processes(product, "gpustats.scheduling.schedule")) == 1
        wait_until(lambda: not processes(product), "every process has ended")


def test_the_routes_work_while_redis_is_down(source):
    with installed(source, REDIS_URL=f"redis://127.0.0.1:{free_port()}") as product, product.serving():
        assert product.get("/api/gpu/report")["data"]["systemMetrics"]["totalJobs"] == 5
