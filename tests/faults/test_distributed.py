"""backfill --distributed, with real workers."""

import contextlib
from pathlib import Path

import psycopg
import pytest
from redis import Redis

from tests.faults.site import DATABASE, WHOLE, figures, log_of, query, started
from tests.support.services import down, redis, wait_until

SPREAD = (*WHOLE, "--distributed")


@pytest.fixture
def broker():
    with redis() as url:
        yield url


@pytest.fixture
def product(install, broker):
    return install("postgres", REDIS_URL=broker, GPUSTATS_CAPTURE_INTERVAL="86400")


def wait_for_workers(broker, count):
    with Redis.from_url(broker) as store:
        wait_until(lambda: sum(client["cmd"] == "brpop" for client in store.client_list()) == count, "workers listen")


@contextlib.contextmanager
def held_writes(product):
    """Yields a count of the hours that are read and wait to be stored."""
    with contextlib.closing(psycopg.connect(product.env[DATABASE])) as holder:
        holder.execute("LOCK gpustats_state IN EXCLUSIVE MODE")
        yield lambda: len(query(product, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation'"))


def refusal(done):
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_two_workers_with_one_killed_give_a_single_processs_figures(product, broker, undisturbed):
    with started(product, "worker"), contextlib.ExitStack() as victim, contextlib.ExitStack() as command:
        victim.enter_context(started(product, "worker"))
        wait_for_workers(broker, 2)
        with held_writes(product) as waiting:
            backfill = command.enter_context(started(product, *SPREAD))
            wait_until(lambda: waiting() == 4, "both are midway, as one has only three processes")
            victim.close()
        assert backfill.wait(120) == 0, log_of(product)
        assert "Read 6 hours" in log_of(product)
        assert figures(product) == undisturbed

        assert "Read 6 hours" in product.run(*SPREAD, "--replace", "--pause", "0.1")
        assert figures(product) == undisturbed


def test_a_worker_with_other_settings_stores_nothing_and_redis_lost_midway_loses_nothing(
    product, install, broker, undisturbed
):
    with started(product, "worker"):
        wait_for_workers(broker, 1)
        assert "label filter differs" in refusal(product.attempt(*SPREAD, GPU_METRICS_CLUSTER="other"))
        elsewhere = install("sqlite", REDIS_URL=broker)
        assert "database differs" in refusal(elsewhere.attempt(*SPREAD))
        assert not query(product, "SELECT * FROM gpustats_hour")

        with held_writes(product) as waiting, started(product, *SPREAD) as backfill:
            wait_until(waiting, "the worker is midway")
            with down(broker):
                assert backfill.wait(120) == 1
        assert "Redis failed" in log_of(product)
        wait_for_workers(broker, 1)
        product.run(*SPREAD)
    assert figures(product) == undisturbed


def test_an_hour_that_kills_whoever_reads_it_is_not_sent_forever(product, broker):
    hook = "import os, sys\nsys.addaudithook(lambda event, _: event == 'http.client.send' and os._exit(1))\n"
    Path(product.folder, "sitecustomize.py").write_text(hook)
    with started(product, "worker", PYTHONPATH=product.folder):
        wait_for_workers(broker, 1)
        assert "Workers keep dying on the hour" in refusal(product.attempt(*SPREAD))


def test_without_a_worker_or_redis_it_says_so(product, broker):
    assert "No worker answers" in refusal(product.attempt(*SPREAD))
    assert "set REDIS_URL" in refusal(product.attempt(*SPREAD, REDIS_URL=""))
    with down(broker):
        assert "Redis failed" in refusal(product.attempt(*SPREAD))
