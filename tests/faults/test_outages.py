"""Servers fail under running schedulers, which are never restarted, and the figures come out as without the fault."""

import contextlib
from pathlib import Path

import pytest

from tests.faults.site import figures, log_of, query, stalled_writes, started
from tests.support.clock import Clock
from tests.support.cluster import Device, Run, cut, publish
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T
from tests.support.services import down, free_port, prometheus, redis, wait_until, write

# The faults fall in the last hour, which stays open: settling would read it again, and hide any harm.
FIRST, OPEN, LAST = T + 600, T + 3 * HOUR, T + 3 * HOUR + 3000


@pytest.fixture(scope="module")
def undisturbed(install):
    product = install("sqlite")
    clock = Clock(product, FIRST)
    product.run("capture")
    clock.set(LAST)
    product.run("capture")
    assert len(figures(product)) > 100
    return pytest.approx(figures(product), abs=0.001)


@pytest.fixture
def product(install):
    product = install("postgres", GPUSTATS_CAPTURE_INTERVAL="1", GPUSTATS_WEB_WORKERS="1")
    product.clock = Clock(product, FIRST)
    return product


def capture_until(product, moment):
    product.clock.set(moment)
    wait_until(lambda: query(product, "SELECT cursor FROM gpustats_state") == [(moment - 60,)], "capture is up to date")


def test_serve_outlasts_prometheus_down_for_hours_and_postgres_crashing_in_a_write(
    product, source, database_server, undisturbed
):
    failed = "SELECT 1 FROM gpustats_task WHERE name = 'capture' AND error LIKE 'Cannot reach Prometheus%'"
    with product.serving(capture=True):
        capture_until(product, FIRST)
        with down(source):
            product.clock.set(OPEN + 1000)
            wait_until(lambda: query(product, failed), "the failure is on record")
            assert query(product, "SELECT cursor FROM gpustats_state") == [(FIRST - 60,)]
            assert product.get("/api/gpu/report")["data"]["tier"] == "database"
        capture_until(product, OPEN + 1000)

        with stalled_writes(product) as stalled:
            product.clock.set(OPEN + 2000)
            wait_until(stalled, "capture is inside its write")
            with down(database_server):
                assert [product.request(path)[0] for path in ("/healthz", "/api/v1/jobs")] == [503, 503]
        capture_until(product, LAST)
        assert [product.request(path)[0] for path in ("/healthz", "/api/v1/jobs") * 8] == [200] * 16
        wait_until(lambda: not query(product, failed), "the failure is cleared")
    assert figures(product) == undisturbed


def test_no_request_fails_on_a_connection_from_before_postgres_restarted(product, database_server):
    with product.serving():
        for path in ("/api/v1/jobs", "/healthz", "/api/v1/usage"):
            product.get(path)
            with down(database_server):
                pass
            assert [product.request(path)[0] for _ in range(8)] == [200] * 8


def test_a_worker_outlasts_redis_down_and_postgres_crashing_in_a_write(product, database_server, undisturbed):
    with redis() as broker, started(product, "worker", REDIS_URL=broker), product.serving(REDIS_URL=broker):
        capture_until(product, FIRST)
        capture_until(product, OPEN + 1000)
        assert product.get("/api/gpu/report")["data"]["jobs"]
        with down(broker):
            wait_until(lambda: "Connection refused" in log_of(product), "the worker misses Redis")
            product.clock.set(OPEN + 1500)
            assert product.get("/api/gpu/report")["data"]["jobs"] and product.jobs()
        capture_until(product, OPEN + 1500)
        assert product.get("/api/gpu/report")["data"]["jobs"]

        with stalled_writes(product) as stalled:
            product.clock.set(OPEN + 2000)
            wait_until(stalled, "capture is inside its write")
            with down(database_server):
                wait_until(lambda: "capture.on_schedule failed" in log_of(product), "the worker misses PostgreSQL")
        capture_until(product, LAST)
    assert figures(product) == undisturbed


def test_two_schedulers_that_read_the_same_minutes_store_them_once(product, undisturbed):
    behind = "SELECT 1 FROM pg_stat_activity WHERE wait_event IN ('transactionid', 'tuple')"
    with contextlib.ExitStack() as stack:
        for host in ("one", "two"):  # a data folder each, as on two machines
            bind, folder = f"127.0.0.1:{free_port()}", str(Path(product.folder, host))
            stack.enter_context(started(product, "serve", "--bind", bind, GPUSTATS_DATA_DIR=folder))
        capture_until(product, FIRST)
        capture_until(product, OPEN + 1000)
        for moment in (OPEN + 1060, OPEN + 2000, LAST):
            with stalled_writes(product) as stalled:
                product.clock.set(moment)
                wait_until(lambda: stalled() and query(product, behind), "one writes, and another waits its turn")
            capture_until(product, moment)
    assert figures(product) == undisturbed
    assert "failed" not in log_of(product)


def test_samples_that_arrive_minutes_late_are_counted_when_the_hour_settles(install):
    on_time, late = (publish([Run(job, [Device(f"n{job}", 0)], T, T + HOUR, 80)]) for job in "12")
    with prometheus() as url:
        product, calm = (install("sqlite", PROMETHEUS_URL=url) for _ in range(2))
        write(url, on_time + cut(late, T + 3300, T + 2 * HOUR))
        clock = Clock(product, T + HOUR + 120)
        product.run("capture")
        assert figures(product)["job", "2", 0] == pytest.approx(3300 / HOUR, abs=0.01)
        write(url, cut(late, T, T + 3300))
        clock.set(T + HOUR + 900)
        product.run("capture")
        assert figures(product)["job", "2", 0] == pytest.approx(1, abs=0.01)
        clock.set(T + 2 * HOUR + 900)  # the last reading holds into the next hour
        product.run("capture")
        calm.backfill(T, T + 2 * HOUR)
    assert figures(product) == pytest.approx(figures(calm), abs=0.001)


def test_hours_that_expired_during_an_outage_are_shown_as_unmeasured(install):
    product = install("sqlite", GPUSTATS_AUTH_HEADER="Remote-User", GPUSTATS_TRUSTED_PROXIES="127.0.0.1")
    product.run("createsuperuser", "--no-input", "--username", "root", "--email", "root@example.org")
    clock = Clock(product, T - 3 * HOUR + 60)
    with prometheus() as earlier:  # the usual one holds nothing before T
        write(earlier, publish([Run("1", [Device("g0000", 0)], T - 5 * HOUR, T, 80)]))
        product.run("capture", PROMETHEUS_URL=earlier)
    clock.set(T + 2 * HOUR)
    product.run("capture")
    with product.serving():
        expect(product.job("1"), gpuHours=(1, 0.01), idleGpuHours=0)
        page = product.request("/status", {"Remote-User": "root"})[1]
    assert "3 h" in page.partition("Unmeasured hours")[2]
