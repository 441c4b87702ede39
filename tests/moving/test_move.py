"""move-database, from a release's own SQLite file to a real PostgreSQL."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

import pytest

from tests.support.cluster import Device, Run, publish
from tests.support.product import DATABASE_URL, Product, expect
from tests.support.services import database, free_port, prometheus, sql, write

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
ROUTES = ("jobs", "usage?by=account", "statements/2026-02", "statements/2026-02/jobs", "budgets", "jobs/1/timeline")


def in_sqlite(product, script=""):
    """Runs a script, and returns all that the database then holds."""
    with contextlib.closing(sqlite3.connect(Path(product.folder, "gpustats.sqlite3"))) as source:
        source.executescript(script)
        return list(source.iterdump())


@pytest.fixture
def product(tmp_path):
    product = Product(str(tmp_path), {}, token=json.loads((STORED / "sqlite.json").read_text())["token"])
    in_sqlite(product, (STORED / "sqlite.sql").read_text(encoding="utf-8"))
    return product


def refusal(done):
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def replies(product):
    with product.serving():
        return {route: product.get(f"/api/v1/{route}") for route in ROUTES}


def test_everything_moves_and_capture_carries_on(product):
    product.run("migrate")
    product.run("adjust", "--account", "physics", "--amount", "-1.25", "--reason", "tab\\there \\\\N é")
    product.run("statement", "close", "2026-02", "--force")
    product.run("budget", "set", "physics", "--amount", "99.50", "--from", "2026-02-01", "--to", "2026-03-31")
    now = int(time.time())
    in_sqlite(product, f"UPDATE gpustats_state SET cursor = {now - 3600}")
    before = replies(product)
    source = in_sqlite(product)

    with database() as url, prometheus() as prometheus_url:
        assert "with 5 jobs. All counts and totals agree" in product.run("move-database", url)
        assert in_sqlite(product) == source
        assert "already holds data" in refusal(product.attempt("move-database", url))

        product.env[DATABASE_URL] = url
        assert replies(product) == before
        assert "already on PostgreSQL" in refusal(product.attempt("move-database", url))

        write(prometheus_url, publish([Run("99", [Device("a", 0)], now - 2400, now - 600, 70)]))
        product.run("capture", PROMETHEUS_URL=prometheus_url)
        product.run("price", "set", "3", "--from", "2099-01-01")
        with product.serving():
            expect(product.job("99"), gpuHours=(0.5, 0.02), avgUtilization=70)
            assert len(product.jobs()) == 6


def test_a_move_that_fails_leaves_the_target_empty_and_can_be_run_again(product):
    with database() as url:
        assert "gpustats migrate" in refusal(product.attempt("move-database", url))
        product.run("migrate")
        assert "not valid" in refusal(product.attempt("move-database", "mysql://db/gpustats"))
        unreachable = refusal(product.attempt("move-database", f"postgres://me:s3cret@127.0.0.1:{free_port()}/x"))
        assert "refused" in unreachable and "s3cret" not in unreachable

        in_sqlite(product, "UPDATE gpustats_run SET cpus = 'many' WHERE id = 1")
        assert "many" in refusal(product.attempt("move-database", url))
        assert sql(url, "SELECT count(*) FROM gpustats_job") == "0"

        in_sqlite(product, "UPDATE gpustats_run SET cpus = 7.6 WHERE id = 1")
        product.run("move-database", url)
        assert sql(url, "SELECT cpus FROM gpustats_run WHERE id = 1") == "8"


def test_the_originals_rows_are_not_overwritten(product):
    product.run("migrate")
    with database() as url:
        sql(url, "CREATE TABLE job_gpu_metrics AS SELECT '1' AS job_id")
        assert "job_gpu_metrics" in refusal(product.attempt("move-database", url))
        assert sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "1"
