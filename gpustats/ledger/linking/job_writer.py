"""Keeps the stored jobs of some raw ids, and job_gpu_metrics, in step with changes to them."""

from collections import defaultdict, namedtuple
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from gpustats.ledger import bulk, lock
from gpustats.ledger.linking import legacy_table
from gpustats.ledger.models import Job, Review

COLUMNS = [column.attname for column in Job._meta.concrete_fields]
Row = namedtuple("Row", COLUMNS)  # type: ignore[misc]
_values = attrgetter(*COLUMNS)
_owner = attrgetter("user", "account", "partition", "qos", "cluster")


@dataclass
class Changes:
    """Ids of the jobs that some work made, changed and found complete."""

    created: set[int] = field(default_factory=set)
    updated: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)


class JobWriter:
    """Change `jobs` freely, then `save`. Needs the ledger's lock."""

    def __init__(self, raw_ids: Iterable[str]) -> None:
        self.jobs: dict[str, list[Job]] = defaultdict(list)
        for batch in bulk.batches(raw_ids):
            for job in Job.objects.filter(raw_id__in=batch).order_by("id"):
                self.jobs[job.raw_id].append(job)
        self.by_id = {job.id: job for jobs in self.jobs.values() for job in jobs}
        self.before: dict[int, Any] = {job.id: Row._make(_values(job)) for job in self.by_id.values()}
        self.legacy_before = {raw_id: legacy_table.figures(jobs) for raw_id, jobs in self.jobs.items()}

    def save(self, changes: Changes) -> None:
        jobs = {job.id: job for own in self.jobs.values() for job in own}
        rows, moments, due = [], [], set()
        for job in jobs.values():
            old = self.before.get(job.id)
            job.closed_waste = job.gpu_seconds - job.busy_seconds if job.is_complete else None
            if (values := _values(job)) == old:
                continue
            was_complete = bool(old and old.closed_at is not None)
            rows.append(values)
            if job.device_seconds and (job is not self.by_id.get(job.id) or job.is_complete != was_complete):
                due.add(job.id)  # it was linked afresh, or has ended
            moments += [job.closed_at, old and old.closed_at]
            if old and _owner(old) != _owner(job):
                moments.append(job.start)
            _note(changes, job, old.readings if old else 0, was_complete)
        bulk.write(Job._meta.db_table, COLUMNS, rows, key=["id"])
        due.difference_update(Review.objects.filter(is_due=True).values_list("job_id", flat=True) if due else ())
        bulk.write(Review._meta.db_table, ["job_id", "is_due"], [(job_id, True) for job_id in due], key=["job_id"])
        gone = self.before.keys() - jobs.keys()
        for batch in bulk.batches(gone):
            Job.objects.filter(id__in=batch).delete()
        lock.note_change([*filter(None, moments), *(self.before[job_id].start for job_id in gone)])
        legacy_table.update(self.legacy_before, self.jobs)


def _note(changes: Changes, job: Job, readings: int, was_complete: bool) -> None:
    if job.device_seconds and job.readings != readings:
        (changes.updated if readings else changes.created).add(job.id)
    if not job.is_complete:
        changes.completed.discard(job.id)
    elif job.device_seconds and not was_complete:
        changes.completed.add(job.id)
