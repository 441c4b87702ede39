"""job_gpu_metrics: the original's table, which other programs read. We never alter or drop it."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.db import connection

from gpustats.ledger import bulk
from gpustats.ledger.models import Job

TABLE = "job_gpu_metrics"
PERCENTAGES = ("avg_utilization", "max_utilization", "min_utilization", "avg_memory_pct", "max_memory_pct")
COLUMNS = ("job_id", *PERCENTAGES, "gpu_count", "sample_count", "first_seen", "last_seen", "is_complete")

Figures = tuple[Any, ...]


def create_if_missing() -> None:
    with connection.cursor() as cursor:
        if TABLE in connection.introspection.table_names(cursor, include_views=True):
            return
        now = "now()" if connection.vendor == "postgresql" else "CURRENT_TIMESTAMP"
        columns = [
            "job_id text PRIMARY KEY",
            *(f"{name} numeric(5,2) NOT NULL DEFAULT 0" for name in PERCENTAGES),
            *(f"{name} integer NOT NULL DEFAULT 1" for name in ("gpu_count", "sample_count")),
            *(f"{name} timestamptz NOT NULL DEFAULT {now}" for name in ("first_seen", "last_seen")),
            "is_complete boolean NOT NULL DEFAULT false",
        ]
        cursor.execute(f"CREATE TABLE {TABLE} ({', '.join(columns)})")
        for name in ("is_complete", "last_seen"):
            cursor.execute(f"CREATE INDEX idx_{TABLE}_{name} ON {TABLE} ({name})")
    # If someone dropped it, the ledger still has what it held.
    for batch in bulk.batches(set(Job.objects.values_list("raw_id", flat=True))):
        jobs = defaultdict(list)
        for job in Job.objects.filter(raw_id__in=batch, gpu_seconds__gt=0):
            jobs[job.raw_id].append(job)
        update(dict.fromkeys(jobs, ()), jobs)


def figures(jobs: list[Job]) -> Figures | None:
    """The row for one raw id: that of its newest job with a reading."""
    job = max((job for job in jobs if job.gpu_seconds), key=lambda job: (job.first_seen, job.id), default=None)
    if job is None:
        return None
    memory = 100 * job.memory_used_seconds / job.memory_seconds if job.memory_seconds else 0
    means = (100 * job.busy_seconds / job.gpu_seconds, job.max_utilization, job.min_utilization, memory, job.max_memory)
    return *means, job.gpu_count, min(job.readings, 2**31 - 1), job.first_seen, job.last_seen, job.is_complete


def update(before: Mapping[str, Figures | None], jobs: Mapping[str, list[Job]]) -> None:
    rows, gone = [], []
    for raw_id, own in jobs.items():
        was, now = before.get(raw_id), figures(own)
        # A row that has only just been adopted stays exactly as the original wrote it.
        if now == was or (was is None and not any(job.device_seconds for job in own)):
            continue
        if now is None:
            gone.append((raw_id,))
        else:
            *percentages, gpus, readings, first, last, is_complete = now
            rounded = [round(value or 0, 2) for value in percentages]
            rows.append((raw_id, *rounded, gpus, readings, _stamp(first), _stamp(last), is_complete))
    bulk.write(TABLE, COLUMNS, rows, key=["job_id"])
    if gone:
        with connection.cursor() as cursor:
            cursor.executemany(f"DELETE FROM {TABLE} WHERE job_id = %s", gone)


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(" ")
