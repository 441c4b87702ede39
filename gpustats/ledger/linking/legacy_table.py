"""Keeps up job_gpu_metrics, the original's table, which other programs read. We never alter or drop it."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from django.db import connection

from gpustats.ledger import bulk
from gpustats.ledger.models import Job

TABLE = "job_gpu_metrics"
PERCENTAGE_COLUMNS = ("avg_utilization", "max_utilization", "min_utilization", "avg_memory_pct", "max_memory_pct")
LARGEST_SAMPLE_COUNT = 2**31 - 1  # that the column can hold


class Figures(NamedTuple):
    """A row's columns after job_id, not yet rounded, and with times in epoch seconds."""

    avg_utilization: float
    max_utilization: float | None
    min_utilization: float | None
    avg_memory_pct: float
    max_memory_pct: float | None
    gpu_count: int
    sample_count: int
    first_seen: float
    last_seen: float
    is_complete: bool


def create_if_missing() -> None:
    """Creates the table, and fills it from the ledger in case someone dropped it."""
    if TABLE in connection.introspection.table_names(include_views=True):
        return
    _create()
    for raw_ids in bulk.batches(set(Job.objects.values_list("raw_id", flat=True))):
        jobs_by_raw_id = defaultdict(list)
        for job in Job.objects.filter(raw_id__in=raw_ids, gpu_seconds__gt=0):
            jobs_by_raw_id[job.raw_id].append(job)
        _write({raw_id: figures(jobs) for raw_id, jobs in jobs_by_raw_id.items()})


def _create() -> None:
    now = "now()" if connection.vendor == "postgresql" else "CURRENT_TIMESTAMP"
    columns = [
        "job_id text PRIMARY KEY",
        *(f"{name} numeric(5,2) NOT NULL DEFAULT 0" for name in PERCENTAGE_COLUMNS),
        "gpu_count integer NOT NULL DEFAULT 1",
        "sample_count integer NOT NULL DEFAULT 1",
        f"first_seen timestamptz NOT NULL DEFAULT {now}",
        f"last_seen timestamptz NOT NULL DEFAULT {now}",
        "is_complete boolean NOT NULL DEFAULT false",
    ]
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {TABLE} ({', '.join(columns)})")
        for name in ("is_complete", "last_seen"):
            cursor.execute(f"CREATE INDEX idx_{TABLE}_{name} ON {TABLE} ({name})")


def figures(jobs: list[Job]) -> Figures | None:
    """Returns the row for the jobs of one raw id, which is that of the newest with a reading."""
    measured_jobs = [job for job in jobs if job.gpu_seconds]
    if not measured_jobs:
        return None
    job = max(measured_jobs, key=lambda job: (job.first_seen, job.id))
    return Figures(
        avg_utilization=100 * job.busy_seconds / job.gpu_seconds,
        max_utilization=job.max_utilization,
        min_utilization=job.min_utilization,
        avg_memory_pct=100 * job.memory_used_seconds / job.memory_seconds if job.memory_seconds else 0,
        max_memory_pct=job.max_memory,
        gpu_count=job.gpu_count,
        sample_count=min(job.readings, LARGEST_SAMPLE_COUNT),
        first_seen=job.first_seen or 0,
        last_seen=job.last_seen or 0,
        is_complete=job.is_complete,
    )


def update(old_figures: Mapping[str, Figures | None], jobs_by_raw_id: Mapping[str, list[Job]]) -> None:
    """Writes the rows of the raw ids whose figures have changed."""
    changed = {}
    for raw_id, jobs in jobs_by_raw_id.items():
        old = old_figures.get(raw_id)
        new = figures(jobs)
        # A row that has only just been adopted stays exactly as the original wrote it.
        is_just_adopted = old is None and not any(job.device_seconds for job in jobs)
        if new != old and not is_just_adopted:
            changed[raw_id] = new
    _write(changed)


def _write(figures_by_raw_id: Mapping[str, Figures | None]) -> None:
    """Writes each raw id's row, or deletes it if the raw id has no figures."""
    rows = []
    keys_to_delete = []
    for raw_id, row_figures in figures_by_raw_id.items():
        if row_figures is None:
            keys_to_delete.append([raw_id])
        else:
            rows.append(_row(raw_id, row_figures))
    bulk.write(TABLE, ["job_id", *Figures._fields], rows, key=["job_id"])
    if keys_to_delete:
        with connection.cursor() as cursor:
            cursor.executemany(f"DELETE FROM {TABLE} WHERE job_id = %s", keys_to_delete)


def _row(raw_id: str, exact: Figures) -> tuple[object, ...]:
    return (
        raw_id,
        round(exact.avg_utilization, 2),
        round(exact.max_utilization or 0, 2),
        round(exact.min_utilization or 0, 2),
        round(exact.avg_memory_pct, 2),
        round(exact.max_memory_pct or 0, 2),
        exact.gpu_count,
        exact.sample_count,
        _timestamp(exact.first_seen),
        _timestamp(exact.last_seen),
        exact.is_complete,
    )


@lru_cache(maxsize=256)  # running jobs were all last seen at one moment
def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(" ")
