from pathlib import Path

import pytest
from django.db import connection

from gpustats.ledger.ingest import snapshots
from tests.support.cluster import Run, publish
from tests.support.ledger import append, gpus, hours, job, jobs, settle
from tests.support.product import HOUR, expect, installed, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import postgres, sql, write

DEFINITION = (Path(__file__).parents[2] / "support" / "legacy_table.sql").read_text()
DESCRIBE = """
SELECT column_name, data_type, numeric_precision, is_nullable, column_default FROM information_schema.columns
WHERE table_name = 'job_gpu_metrics' ORDER BY ordinal_position;
SELECT indexdef FROM pg_indexes WHERE tablename = 'job_gpu_metrics' ORDER BY 1;
"""


def insert(job_id, start, end):
    figures = "64.25, 99, 0, 31.5, 40, 2, 12"
    return f"INSERT INTO job_gpu_metrics VALUES ('{job_id}', {figures}, '{iso(start)}', '{iso(end)}', true)"


def run(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def rows():
    return run("SELECT job_id, avg_utilization, gpu_count, is_complete FROM job_gpu_metrics")


def test_table_that_we_create_is_the_originals():
    with postgres() as theirs, installed(engine="postgres") as product:
        sql(theirs, DEFINITION)
        assert sql(product.env["SLURM_JOB_METRICS_DATABASE_URL"], DESCRIBE) == sql(theirs, DESCRIBE)


def test_existing_table_keeps_its_shape_and_history(source):
    write(source, publish([Run("78", gpus("a"), T, T + HOUR, 88)]))
    old = f"{DESCRIBE} SELECT xmin, * FROM job_gpu_metrics WHERE job_id = '77'"
    with postgres() as database:
        sql(database, f"{DEFINITION} ALTER TABLE job_gpu_metrics ADD note text; {insert(77, T - HOUR, T)}")
        before = sql(database, old)
        with installed(source, SLURM_JOB_METRICS_DATABASE_URL=database) as product:
            product.backfill(T - HOUR, T + 2 * HOUR)
            with product.serving():
                expect(product.job("77"), method="snapshot", gpuHours=2, avgUtilization=(64.25, 0.06), isComplete=True)
                expect(product.job("78"), method="samples")
        assert sql(database, old) == before
        assert (
            sql(database, "SELECT avg_utilization, is_complete FROM job_gpu_metrics WHERE job_id = '78'") == "88.00|t"
        )


def test_snapshot_stands_until_a_backfill_measures_the_whole_job():
    run(insert(1, T + 200, T + 2 * HOUR - 100))
    snapshots.adopt()
    our_id, series = job("1")["id"], publish([Run("1", gpus("a", 2), T, T + 2 * HOUR, 90)])
    settle(series, T, T + HOUR)
    expect(job("1"), method="snapshot", avgUtilization=(64.25, 0.06))
    assert rows() == [("1", 64.25, 2, True)]
    settle(series, T + HOUR, T + 3 * HOUR)
    snapshots.adopt()
    expect(job("1"), id=our_id, method="samples", avgUtilization=90, gpuHours=hours(4, 2))
    assert rows() == [("1", 90, 2, True)]


@pytest.mark.parametrize("middle_hours", [0, 1])
def test_snapshot_stands_while_hours_in_its_middle_are_unread(middle_hours):
    run(insert(1, T + 200, T + 4 * HOUR - 100))
    snapshots.adopt()
    spans = [(0, 3000), (2 * HOUR, (2 + middle_hours) * HOUR), (3 * HOUR, 4 * HOUR)]
    series = publish([Run("1", gpus("a"), T + start, T + end, 90) for start, end in spans])
    for hour in (0, 3, 2, 1):
        expect(job("1"), method="snapshot")
        settle(series, T + hour * HOUR, T + (hour + 1) * HOUR)
    expect(job("1"), method="samples", avgUtilization=90)


def test_dropped_table_comes_back_with_its_rows():
    settle(publish([Run("1", gpus("a"), T, T + 600, 10)]), T, T + HOUR)
    run("DROP TABLE job_gpu_metrics")
    snapshots.adopt()
    assert rows() == [("1", 10, 1, True)]


def test_job_that_runs_through_the_move_counts_each_hour_once():
    run(insert(1, T - 2 * HOUR, T + 1800))
    snapshots.adopt()
    settle(publish([Run("1", gpus("a", 2), T - 2 * HOUR, T + 2 * HOUR, 90)]), T, T + 3 * HOUR)
    expect(job("1"), method="snapshot", gpuHours=hours(8, 2), avgUtilization=(73.9, 0.2))


def test_newest_job_wins_the_row_and_the_older_is_kept():
    run(insert(1, T - 900 * HOUR, T - 900 * HOUR))
    snapshots.adopt()
    append(publish([Run("1", gpus("a"), T, T + HOUR, 10)]), T, T + 600)
    assert rows() == [("1", 10, 1, False)]
    assert [found["avgUtilization"] for found in jobs()] == [pytest.approx(64.25, abs=0.06), 10]


def test_job_with_no_reading_has_no_row():
    series = publish([Run("1", gpus("a"), T, T + 600, 2147483632, all_metrics=False)])
    settle(series, T, T + HOUR)
    assert job("1")["avgUtilization"] is None and rows() == []
