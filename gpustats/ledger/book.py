"""Keeps the stored jobs of some raw ids, and job_gpu_metrics, in step with changes to them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from gpustats.ledger import bulk, legacy_table
from gpustats.ledger.models import Job

COLUMNS = [column.attname for column in Job._meta.concrete_fields]
_values = attrgetter(*COLUMNS)


@dataclass
class Changes:
    """Ids of the jobs that some work made, changed and found complete."""

    created: set[int] = field(default_factory=set)
    updated: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)


class Book:
    """Change `jobs` freely, then `save`. Needs the ledger's lock."""

    def __init__(self, raw_ids: Iterable[str]) -> None:
        self.jobs: dict[str, list[Job]] = defaultdict(list)
        for batch in bulk.batches(raw_ids):
            for job in Job.objects.filter(raw_id__in=batch).order_by("id"):
                self.jobs[job.raw_id].append(job)
        self.by_id = {job.id: job for jobs in self.jobs.values() for job in jobs}
        self.before = {job.id: (_values(job), job.readings, job.is_complete) for job in self.by_id.values()}
        self.legacy_before = {raw_id: legacy_table.figures(jobs) for raw_id, jobs in self.jobs.items()}

    def save(self, changes: Changes) -> None:
        jobs = [job for own in self.jobs.values() for job in own]
        changed = []
        for job in jobs:
            values, readings, was_complete = self.before.get(job.id, (None, 0, False))
            job.is_reviewed = not job.device_seconds or (job.is_reviewed and job.is_complete == was_complete)
            if (now := _values(job)) != values:
                changed.append(now)
            if job.device_seconds and job.readings != readings:
                (changes.updated if readings else changes.created).add(job.id)
            if not job.is_complete:
                changes.completed.discard(job.id)
            elif job.device_seconds and not was_complete:
                changes.completed.add(job.id)
        bulk.write(Job._meta.db_table, COLUMNS, changed, key=["id"])
        for batch in bulk.batches(self.before.keys() - {job.id for job in jobs}):
            Job.objects.filter(id__in=batch).delete()
        legacy_table.update(self.legacy_before, self.jobs)
