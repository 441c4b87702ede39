"""The part of a moved job that some accounts pay for. A moved job is one that was requeued into another account.

A part is a `Job` that is never stored. It is worked out as linking would, had the job had no other runs.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, fields

from django.db.models import Q, QuerySet

from gpustats.accounting import matching
from gpustats.accounting.holds import Hold
from gpustats.accounting.measurements import Measurement
from gpustats.ledger import bulk, lock, measurement_store, models
from gpustats.ledger.linking import job_totals
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from gpustats.ledger.models import Job
from jobs.models import Run

MOVED = Q(other_accounts__gt="")  # as the index on it is spelled


@dataclass
class _Facts:
    runs: list[Run] = field(default_factory=list)  # oldest first
    holds: list[Hold] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)


def has_other_account(accounts: Collection[str]) -> Q:
    """Matches the jobs that have an earlier run in one of the accounts."""
    has_any = Q()
    for account in accounts:
        has_any |= Q(other_accounts__contains=f"\n{account}\n")
    return has_any


def moved_jobs(accounts: Collection[str], jobs: QuerySet[Job]) -> list[Job]:
    """Returns the moved jobs that have a run in one of the accounts."""
    if not accounts:
        return []
    has_run = Q(account__in=accounts) | has_other_account(accounts)
    # Asked on its own, so that the database starts from the few moved jobs and not from the account's many.
    moved = jobs.filter(id__in=Job.objects.filter(MOVED).values("id"))
    # SQLite's `contains` ignores letter case, and a grant does not.
    return [job for job in moved.filter(has_run) if not job.accounts.isdisjoint(accounts)]


def paid_by(accounts: Collection[str], jobs: list[Job]) -> list[Job]:
    """Returns what the accounts pay for of each job: a part, or the job itself if that is all of it."""
    paid = [job for job in jobs if job.accounts.issubset(accounts)]
    divided = [job for job in jobs if not job.accounts.issubset(accounts)]
    for batch in bulk.batches(divided):
        horizon = lock.state().horizon
        facts_by_job = _load(batch)
        for job in batch:
            facts = facts_by_job[job.id]
            facts.runs = [run for run in facts.runs if run.account in accounts]
            if facts.runs:  # else a run's account has changed, and the job is yet to be linked again
                paid.append(_part(job, facts, horizon))
    return paid


def _load(jobs: list[Job]) -> dict[int | None, _Facts]:
    job_ids = [job.id for job in jobs]
    facts_by_job: dict[int | None, _Facts] = defaultdict(_Facts)
    job_by_run = {job.last_run_id: job.id for job in jobs}
    for job_id, *values in models.Hold.objects.filter(job_id__in=job_ids).values_list("job_id", *Hold._fields):
        hold = Hold(*values)
        facts_by_job[job_id].holds.append(hold)
        job_by_run[hold.run_id] = job_id
    for run in Run.objects.filter(job_id__in=[job.raw_id for job in jobs]).order_by("submit", "start"):
        if run.id in job_by_run:  # the others only have the same raw id
            facts_by_job[job_by_run[run.id]].runs.append(run)
    for measurement in measurement_store.load(job_id__in=job_ids):
        facts_by_job[measurement.job_id].measurements.append(measurement)
    return facts_by_job


def _part(job: Job, facts: _Facts, horizon: float) -> Job:
    """Returns the part of a job that is made of `facts.runs`."""
    run_ids: list[int | None] = [run.id for run in facts.runs]
    has_last_run = job.last_run_id in run_ids
    if has_last_run:
        run_ids.append(None)  # its account also pays for the time outside any run

    holds = [hold for hold in facts.holds if hold.run_id in run_ids]
    match = matching.Match(
        label=job.label,
        runs=[to_slurm_run(run) for run in facts.runs],
        measurements=[measurement for measurement in facts.measurements if measurement.run_id in run_ids],
        snapshot=_snapshot(job, holds),
    )
    part = job_totals.summarize(job.raw_id, match, holds, facts.runs[-1], horizon)
    job_totals.set_other_accounts(part, facts.runs)
    part.id = job.id
    part.part_run_ids = run_ids
    part.end = max([part.end, *(hold.end for hold in holds)])
    part.is_active = has_last_run and job.is_active
    if job.is_complete or not has_last_run:
        part.closed_at = part.end
        part.closed_waste = part.gpu_seconds - part.busy_seconds
    else:
        part.closed_at = None
    return part


def _snapshot(job: Job, holds: list[Hold]) -> matching.Snapshot | None:
    starts = [hold.start for hold in holds if hold.estimate is not None]
    stored = models.Snapshot.objects.filter(raw_id=job.raw_id, first_seen__in=starts)
    values = stored.values_list(*(column.name for column in fields(matching.Snapshot))).first()
    return matching.Snapshot(*values) if values else None
