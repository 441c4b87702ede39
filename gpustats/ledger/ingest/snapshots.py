"""Adopts the history that the original dashboard left in job_gpu_metrics."""

from dataclasses import fields

from django.db import connection

from gpustats.accounting import matching
from gpustats.ledger import bulk, lock
from gpustats.ledger.linking import legacy_table, relink
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Job, Snapshot

COLUMNS = [field.name for field in fields(matching.Snapshot)]


def adopt() -> None:
    with lock.writing():
        legacy_table.create_if_missing()
    for batch in bulk.batches(_foreign_rows()):
        with lock.writing() as state:
            bulk.write(Snapshot._meta.db_table, ["raw_id", *COLUMNS], batch, key=["raw_id", "first_seen"])
            relink.relink(state, {str(row[0]) for row in batch}, Changes())


def _foreign_rows() -> list[tuple[object, ...]]:
    """The rows whose times are those of no job or snapshot of ours."""
    epoch = (
        "extract(epoch from {})::float8" if connection.vendor == "postgresql" else "(julianday({}) - 2440587.5) * 86400"
    )
    first, last = epoch.format("t.first_seen"), epoch.format("t.last_seen")
    unknown = " AND ".join(
        f"NOT EXISTS (SELECT 1 FROM {model._meta.db_table} o WHERE o.raw_id = t.job_id"
        f" AND abs(o.first_seen - {first}) < 1 AND abs(o.last_seen - {last}) < 1)"
        for model in (Job, Snapshot)
    )
    means = "avg_utilization, min_utilization, max_utilization, avg_memory_pct, max_memory_pct"
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT job_id, {first}, {last}, is_complete, gpu_count, sample_count, {means}"
            f" FROM {legacy_table.TABLE} t WHERE {unknown}"
        )
        return [
            (raw_id, round(start, 3), round(max(start, end), 3), bool(done), gpus, count, *map(_percentage, rest))
            for raw_id, start, end, done, gpus, count, *rest in cursor.fetchall()
        ]


def _percentage(value: float | None) -> float:
    number = float(value or 0)
    return min(number, 100) if number >= 0 else 0  # NaN too
