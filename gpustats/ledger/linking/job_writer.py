"""Keeps the stored jobs of some raw ids, and job_gpu_metrics, in step with changes to them."""

from collections import defaultdict, namedtuple
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

from gpustats.ledger import bulk, lock, outdating
from gpustats.ledger.linking import legacy_table
from gpustats.ledger.models import Job, Review

COLUMNS = [column.attname for column in Job._meta.concrete_fields]
JobRow: Any = namedtuple("JobRow", COLUMNS)  # type: ignore[misc]
_column_values = attrgetter(*COLUMNS)
_owner = attrgetter("user", "account", "partition", "qos", "cluster")


@dataclass
class Changes:
    """Ids of the measured jobs that some work has made, added readings to and completed."""

    created: set[int] = field(default_factory=set)
    updated: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)

    def add(self, job: Job, readings_before: int, was_complete: bool) -> None:
        if job.device_seconds and job.readings != readings_before:
            if readings_before:
                self.updated.add(job.id)
            else:
                self.created.add(job.id)
        if not job.is_complete:
            self.completed.discard(job.id)
        elif job.device_seconds and not was_complete:
            self.completed.add(job.id)


class JobWriter:
    """Loads the jobs of some raw ids. Change them, or put others in `jobs`, then `save`. Needs the ledger's lock."""

    def __init__(self, raw_ids: Iterable[str]) -> None:
        self.jobs: dict[str, list[Job]] = defaultdict(list)  # by raw id
        self.stored_by_id: dict[int, Job] = {}  # the jobs that were loaded, even once others take their place
        self._old_rows: dict[int, Any] = {}
        for batch in bulk.batches(raw_ids):
            for row in Job.objects.filter(raw_id__in=batch).order_by("id").values_list(*COLUMNS):
                job = Job(*row)
                self.jobs[job.raw_id].append(job)
                self.stored_by_id[job.id] = job
                self._old_rows[job.id] = JobRow._make(row)
        self._old_legacy_figures = {raw_id: legacy_table.figures(jobs) for raw_id, jobs in self.jobs.items()}

    def save(self, changes: Changes) -> None:
        """Writes the jobs that have changed, and deletes those that are no longer in `jobs`."""
        jobs = list(chain.from_iterable(self.jobs.values()))
        self._write_changed(jobs, changes)
        self._delete(self._old_rows.keys() - {job.id for job in jobs})
        legacy_table.update(self._old_legacy_figures, self.jobs)

    def _write_changed(self, jobs: list[Job], changes: Changes) -> None:
        new_rows = []
        changed_rows = {}
        changed_spans = []
        ids_to_review = set()
        for job in jobs:
            job.closed_waste = job.gpu_seconds - job.busy_seconds if job.is_complete else None
            row = _column_values(job)
            old_row = self._old_rows.get(job.id)
            if row == old_row:
                continue
            if old_row:
                changed_rows[job.id] = row
            else:
                new_rows.append(row)
            changed_spans += _changed_spans(job, old_row)

            was_complete = old_row is not None and old_row.closed_at is not None
            was_rebuilt = job is not self.stored_by_id.get(job.id)
            if job.device_seconds and (was_rebuilt or job.is_complete != was_complete):
                ids_to_review.add(job.id)
            readings_before = old_row.readings if old_row else 0
            changes.add(job, readings_before, was_complete)
        bulk.write(Job._meta.db_table, COLUMNS, new_rows, key=["id"])
        _update(list(changed_rows.values()), [self._old_rows[job_id] for job_id in changed_rows])
        _ask_for_review(ids_to_review)
        lock.note_spans(changed_spans)

    def _delete(self, job_ids: set[int]) -> None:
        for batch in bulk.batches(job_ids):
            Job.objects.filter(id__in=batch).delete()
        old_rows = [self._old_rows[job_id] for job_id in job_ids]
        lock.note_spans((old_row.start, old_row.end) for old_row in old_rows)


def _update(rows: list[Any], old_rows: list[Any]) -> None:
    """Writes only the columns in which some row has changed. For running jobs, that is a third of them."""
    columns = dict(zip(COLUMNS, zip(*rows, strict=True), strict=False))
    old_columns = dict(zip(COLUMNS, zip(*old_rows, strict=True), strict=False))
    if changed := [name for name in columns if columns[name] != old_columns[name]]:
        names = [*changed, "id"]
        bulk.update(Job._meta.db_table, names, zip(*(columns[name] for name in names), strict=True))


def _changed_spans(job: Job, old_row: Any) -> list[tuple[float, float]]:
    """Returns the times in which a change to a job's row shows in rollups."""
    ends = [job.closed_at, old_row.closed_at if old_row else None]
    spans = [(moment, moment) for moment in ends if moment]  # a job's totals count on the day that it ended
    if not old_row:
        return spans
    if _true_of_every_day(job) != _true_of_every_day(old_row):
        spans.append((min(job.start, old_row.start), max(job.end, old_row.end)))
    elif job.end < old_row.end:
        spans.append((job.end, old_row.end))
    return spans


def _true_of_every_day(job: Any) -> tuple[Any, ...]:
    """Returns what all of a job's rolled-up days depend on."""
    return _owner(job), job.model, job.run_count > 1, job.allocated_seconds is None, outdating.is_unsteady(job)


def _ask_for_review(job_ids: set[int]) -> None:
    if not job_ids:
        return
    already_due = Review.objects.filter(is_due=True).values_list("job_id", flat=True)
    rows = [(job_id, True) for job_id in job_ids.difference(already_due)]
    bulk.write(Review._meta.db_table, ["job_id", "is_due"], rows, key=["job_id"])
