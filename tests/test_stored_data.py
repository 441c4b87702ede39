"""A database from any release opens in this one, with the same figures. tests/stored/make.py saves them."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.support.product import Product, expect
from tests.support.services import postgres, sql

RELEASES = sorted(Path(__file__).with_name("stored").glob("[0-9]*"))


def check(found, saved, where):
    """A later release may add fields, but not change or drop one."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            check(found[key], value, f"{where} {key}")
    elif isinstance(saved, list):
        assert len(found) == len(saved), where
        for index, pair in enumerate(zip(found, saved, strict=True)):
            check(*pair, f"{where} {index}")
    else:
        assert found == pytest.approx(saved), where


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_figures_are_the_same_after_migrating(release, engine, tmp_path):
    script = (release / f"{engine}.sql").read_text(encoding="utf-8")
    saved, settings = json.loads((release / f"{engine}.json").read_text()), {}
    with contextlib.ExitStack() as stack:
        if engine == "postgres":
            url = settings["SLURM_JOB_METRICS_DATABASE_URL"] = stack.enter_context(postgres())
            sql(url, script)
        else:
            with contextlib.closing(sqlite3.connect(tmp_path / "gpustats.sqlite3")) as database:
                database.executescript(script)
        product = Product(str(tmp_path), settings)  # migrates
        product.token = saved["token"]
        with product.serving():
            for path, reply in saved["replies"].items():
                check(product.get(path), reply, path)
            # What the samples imply, lest a wrong figure have been saved.
            job = product.job("1")
            expect(job, userName="ana", gpuHours=(4, 0.02), allocatedGpuHours=4, avgUtilization=45, cost=10)
            assert product.get(f"/api/v1/jobs/{job['id']}")["findings"]
            expect(product.job("7"), method="snapshot", gpuHours=2)


# Job 8 ends in 2099. Job 4, which was not measured, ran on a node that other jobs show to hold an A100.
WRONG_IN_0_1_0 = """
INSERT INTO gpustats_run SELECT 8, cluster, '8', submit, '8', name, user, account, partition, qos, state, exit_code,
  nodes, alloc_tres, req_tres, gres_detail, start, 4070908800, 4070908800, 0, 1, NULL, NULL, NULL, 1, NULL, 1, 0
  FROM gpustats_run WHERE id = 4;
UPDATE gpustats_run SET nodes = 'a' WHERE id = 4;
UPDATE gpustats_hold SET nodes = 'a' WHERE run_id = 4;
INSERT INTO gpustats_price VALUES (2, 'A100', '', '2026-01-01', 6);
"""


def test_upgrade_settles_models_and_sets_impossible_runs_aside(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "gpustats.sqlite3")) as database:
        database.executescript((RELEASES[0] / "sqlite.sql").read_text(encoding="utf-8") + WRONG_IN_0_1_0)
    product = Product(str(tmp_path), {})
    with product.serving():
        expect(product.job("4"), gpuModel="NVIDIA A100-SXM4-80GB", cost=4)
        assert product.jobs(job_id="8") == []
    assert "job 8 on hpc" in product.attempt("doctor").stdout
