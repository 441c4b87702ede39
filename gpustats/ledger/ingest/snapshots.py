"""Adopts the history that the original dashboard left in job_gpu_metrics."""

import math
from dataclasses import fields
from operator import attrgetter
from typing import Any

from django.db import connection

from gpustats.accounting import matching
from gpustats.ledger import bulk, lock
from gpustats.ledger.linking import legacy_table, relink
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Job, Snapshot
from gpustats.lib import times

SNAPSHOT_FIELDS = [field.name for field in fields(matching.Snapshot)]
UNIX_EPOCH_JULIAN_DAY = 2440587.5


def adopt() -> None:
    """Stores each row that we did not write as a snapshot, and links it."""
    with lock.writing():
        legacy_table.create_if_missing()
    snapshot_values = attrgetter(*SNAPSHOT_FIELDS)
    for batch in bulk.batches(_foreign_rows()):
        rows = [(raw_id, *snapshot_values(snapshot)) for raw_id, snapshot in batch]
        with lock.writing() as state:
            bulk.write(Snapshot._meta.db_table, ["raw_id", *SNAPSHOT_FIELDS], rows, key=["raw_id", "first_seen"])
            relink.relink(state, {raw_id for raw_id, _ in batch}, Changes())


def _foreign_rows() -> list[tuple[str, matching.Snapshot]]:
    """Returns the rows whose times are those of no job or snapshot of ours, each with its raw id."""
    query = f"""
        SELECT job_id, is_complete, gpu_count, sample_count, {", ".join(legacy_table.PERCENTAGE_COLUMNS)},
            {_epoch_seconds("first_seen")} AS first_seen, {_epoch_seconds("last_seen")} AS last_seen
        FROM {legacy_table.TABLE} legacy
        WHERE {_is_not_in(Job._meta.db_table)} AND {_is_not_in(Snapshot._meta.db_table)}
    """
    snapshots = []
    with connection.cursor() as cursor:
        cursor.execute(query)
        columns = [name for name, *_ in cursor.description]
        for values in cursor.fetchall():
            row = dict(zip(columns, values, strict=True))
            snapshots.append((str(row["job_id"]), _to_snapshot(row)))
    return snapshots


def _is_not_in(table: str) -> str:
    return f"""NOT EXISTS (
        SELECT 1 FROM {table} ours
        WHERE ours.raw_id = legacy.job_id
            AND abs(ours.first_seen - {_epoch_seconds("first_seen")}) < 1
            AND abs(ours.last_seen - {_epoch_seconds("last_seen")}) < 1
    )"""


def _epoch_seconds(column: str) -> str:
    if connection.vendor == "postgresql":
        return f"extract(epoch from legacy.{column})::float8"
    return f"(julianday(legacy.{column}) - {UNIX_EPOCH_JULIAN_DAY}) * {times.DAY}"


def _to_snapshot(row: dict[str, Any]) -> matching.Snapshot:
    return matching.Snapshot(
        first_seen=round(row["first_seen"], 3),
        last_seen=round(max(row["first_seen"], row["last_seen"]), 3),
        is_complete=bool(row["is_complete"]),
        gpu_count=row["gpu_count"],
        sample_count=row["sample_count"],
        avg_utilization=_percentage(row["avg_utilization"]),
        min_utilization=_percentage(row["min_utilization"]),
        max_utilization=_percentage(row["max_utilization"]),
        avg_memory=_percentage(row["avg_memory_pct"]),
        max_memory=_percentage(row["max_memory_pct"]),
    )


def _percentage(value: float | None) -> float:
    number = float(value or 0)
    if math.isnan(number) or number < 0:
        return 0
    return min(number, 100)
