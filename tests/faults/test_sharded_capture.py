"""Capture and settling, shared among real workers."""

import contextlib
import threading
import time

import pytest
from redis import Redis

from tests.faults.site import figures, proxy, query, started
from tests.faults.test_distributed import broker, wait_for_workers  # noqa: F401
from tests.support.product import installed
from tests.support.services import prometheus, wait_until
from tests.support.workload import load, simulate

# Runs one periodic task as a worker's process does. With no beat here, the test decides when.
CAPTURE = "from gpustats.scheduling.celery_app import periodic; periodic('gpustats.ledger.capture.on_schedule')"
SHARDS = {"GPUSTATS_SHARD_NODES": "2", "GPUSTATS_CAPTURE_INTERVAL": "86400"}


@pytest.fixture(scope="module")
def recent():
    end = int(time.time()) - 600
    with prometheus() as url:
        load(url, simulate(64, end - 2400, end, seed=5), end - 2400, end)
        yield url


def leases(broker_url):
    with Redis.from_url(broker_url) as store:
        return [store.get(key) for key in store.keys("gpustats:shard:*")].count(b"working")


def test_a_killed_worker_changes_no_figure(recent, broker):  # noqa: F811
    may_answer = threading.Event()

    def held_up(form, reply):
        if "instance" in form:
            may_answer.wait(50)
        return reply

    with (
        proxy(recent, held_up) as url,
        installed(url, "postgres", REDIS_URL=broker, **SHARDS) as product,
        installed(recent) as alone,
        contextlib.ExitStack() as victim,
    ):
        victim.enter_context(started(product, "worker"))
        wait_for_workers(broker, 1)
        with started(product, "shell", "--command", CAPTURE) as capture:
            wait_until(lambda: leases(broker) >= 2, "the worker is reading shards")
            victim.close()
            with started(product, "worker"):
                may_answer.set()
                assert capture.wait(300) == 0
        assert query(product, "SELECT error FROM gpustats_task WHERE name = 'capture'") == [("",)]

        alone.run("capture")
        assert len(figures(alone)) > 100
        assert figures(product) == pytest.approx(figures(alone), abs=1e-9)
