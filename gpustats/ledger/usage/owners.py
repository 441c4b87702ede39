"""Who pays for a job's GPU time."""

from typing import NamedTuple

from gpustats.ledger import bulk
from gpustats.ledger.models import Hold
from jobs.models import Run


class Owner(NamedTuple):
    user: str
    account: str
    partition: str
    qos: str
    cluster: str


def of_requeued_runs(raw_id_by_job: dict[int, str], owner_by_job: dict[int, Owner]) -> dict[int | None, Owner]:
    """Returns the owner of each run of some jobs, by the run's id.

    A job shows its last run's account, partition and QOS, but each run pays with its own.
    """
    owner_by_run: dict[int | None, Owner] = {}
    for job_ids in bulk.batches(raw_id_by_job):
        holds = Hold.objects.filter(job_id__in=job_ids).exclude(run=None)
        job_by_run = dict(holds.values_list("run_id", "job_id"))
        runs = Run.objects.filter(job_id__in=[raw_id_by_job[job_id] for job_id in job_ids])
        for run_id, account, partition, qos in runs.values_list("id", "account", "partition", "qos"):
            if run_id in job_by_run:  # the others only have the same raw id
                job_owner = owner_by_job[job_by_run[run_id]]
                owner_by_run[run_id] = job_owner._replace(account=account, partition=partition, qos=qos)
    return owner_by_run
