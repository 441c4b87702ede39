"""Whatever fails and however often a backfill is repeated, the stored figures end up the same."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import parse_qs

import pytest

from tests.faults.site import END, RUNS, WHOLE, figures, proxy, query, stalled_writes, started
from tests.support.product import HOUR, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import free_port, prometheus, wait_until
from tests.support.workload import load


@pytest.fixture(params=["sqlite", "postgres"])
def product(install, request):
    return install(request.param)


def test_pieces_out_of_order_overlapping_and_repeated(product, undisturbed):
    for start, end in [(7013, 5 * HOUR), (-HOUR, 1234), (1234, 7500), (3000, 9000), (3000, 9000)]:
        product.backfill(T + start, T + end)
    assert figures(product) == undisturbed


def test_expired_prometheus_erases_nothing(product, undisturbed):
    product.run(*WHOLE)
    with prometheus() as empty:
        product.attempt(*WHOLE, PROMETHEUS_URL=empty)
    assert figures(product) == undisturbed


def test_two_at_once(product, undisturbed):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: product.attempt(*WHOLE), range(2)))
    assert all(done.returncode == 0 for done in results)
    assert figures(product) == undisturbed


def test_killed_and_run_again(product, source, undisturbed):
    replies = threading.Semaphore(0)
    with proxy(source, lambda _, reply: replies.release() or reply) as url:
        for count in (1, 4, 12):
            with started(product, *WHOLE, PROMETHEUS_URL=url) as process:
                for _ in range(count):
                    wait_until(lambda: replies.acquire(False) or process.poll() is not None, "it has had a reply")
    product.run(*WHOLE)
    assert figures(product) == undisturbed


def test_killed_inside_a_write_on_postgres(install, undisturbed):
    product = install("postgres")
    with stalled_writes(product) as stalled, started(product, *WHOLE):
        wait_until(stalled, "a transaction has written, and waits")
    assert query(product, "SELECT count(*) FROM gpustats_measurement") == [(0,)]
    product.run(*WHOLE)
    assert figures(product) == undisturbed


def test_killed_inside_a_write_on_sqlite(install, undisturbed):
    def is_locked():
        try:
            query(product, "BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            return "locked" in str(error)

    product = install("sqlite")
    query(product, "CREATE VIEW endless AS WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n")
    query(product, "CREATE TRIGGER stall AFTER INSERT ON job_gpu_metrics BEGIN SELECT count(*) FROM endless; END")
    with started(product, "backfill", "--from", iso(T), "--to", iso(END)):
        wait_until(is_locked, "the first hour's transaction is open, which can never end")
    assert query(product, "SELECT count(*) FROM gpustats_measurement") == [(0,)]
    query(product, "DROP TRIGGER stall")
    product.run(*WHOLE)
    assert figures(product) == undisturbed


def test_finished_hours_are_not_read_again(install, source, undisturbed):
    product, asked_until, may_go_on = install("sqlite"), [], threading.Event()

    def hold_the_third_hour(form, reply):
        if "FB_USED" not in form:  # it asks for Prometheus's clock, or for the health counters
            return reply
        asked_until.append(float(parse_qs(form)["time"][0]))
        if asked_until[-1] > T + 2.5 * HOUR:
            may_go_on.wait()
        return reply

    span = ("backfill", "--from", iso(T), "--to", iso(END + HOUR))
    with proxy(source, hold_the_third_hour) as url:
        with started(product, *span, PROMETHEUS_URL=url):
            wait_until(lambda: len(query(product, "SELECT * FROM gpustats_hour")) == 2, "two hours are stored")
        asked_until.clear()
        may_go_on.set()
        assert "skipped 2 already read" in product.run(*span, PROMETHEUS_URL=url)
    assert min(asked_until) > T + 2 * HOUR - 600  # an hour is read with a margin
    assert figures(product) == undisturbed


def test_a_pause_parts_the_hours_and_sends_one_query_at_a_time(install, source, undisturbed):
    product, answering, moments = install("sqlite"), threading.Lock(), []

    def note(_, reply):
        assert answering.acquire(blocking=False), "two queries at once"
        moments.append(time.monotonic())
        time.sleep(0.005)
        answering.release()
        return reply

    with proxy(source, note) as url:
        product.run(*WHOLE, "--pause", "0.4", PROMETHEUS_URL=url)
    assert sum(later - earlier >= 0.4 for earlier, later in pairwise(moments)) >= 5
    assert figures(product) == undisturbed


def test_partial_reply_is_not_taken_for_the_whole(product, source, undisturbed):
    def lose_a_store(_, reply):
        if isinstance(reply["data"], dict) and "result" in reply["data"]:
            reply["data"]["result"] = reply["data"]["result"][::2]
        return reply | {"warnings": ["receive series from store-1: connection refused"]}

    with proxy(source, lose_a_store) as url:
        done = product.attempt(*WHOLE, PROMETHEUS_URL=url)
    assert done.returncode != 0 and "store-1" in done.stderr and "Traceback" not in done.stderr
    product.run(*WHOLE)
    assert figures(product) == undisturbed


def test_tight_sample_limit(install, undisturbed):
    with prometheus("--query.max-samples=8000") as url:
        product = install("sqlite", PROMETHEUS_URL=url)
        load(url, RUNS, T, END)
        product.run(*WHOLE)
        assert figures(product) == undisturbed


def test_prometheus_down_is_named(install):
    product, address = install("sqlite"), f"127.0.0.1:{free_port()}"
    done = product.attempt(*WHOLE, PROMETHEUS_URL=f"http://{address}")
    assert done.returncode != 0 and address in done.stderr and "Traceback" not in done.stderr
