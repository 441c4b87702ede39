"""What an id that a person typed stands for: a job, or an array."""

from typing import NamedTuple

from django.db.models import QuerySet

from gpustats.ledger import arrays, job_search
from gpustats.ledger.models import Job


class Meaning(NamedTuple):
    job: Job
    is_array: bool  # that the job is in


def without_range(slurm_id: str) -> str:
    """Returns 700 for 700_[4-9], as squeue shows an array's waiting tasks."""
    return slurm_id.partition("_[")[0]


def meanings(jobs: QuerySet[Job], slurm_id: str, cluster: str | None = None) -> list[Meaning]:
    """Returns the newest thing with a clean id, in each cluster. A task that waits in a range stands for its array."""
    with_id = jobs.filter(job_search.has_id(slurm_id))
    if cluster:
        with_id = with_id.filter(cluster=cluster)
    newest = {job.array_cluster or job.cluster: Meaning(job, is_array=False) for job in with_id.order_by("start")}
    number, separator, _ = slurm_id.partition("_")
    if not number.isdigit():
        return list(newest.values())

    for name, task in arrays.newest_by_cluster(jobs, int(number), cluster).items():
        tasks = arrays.tasks_beside(task, jobs)
        rival = newest.get(name)
        is_rival_a_task = rival is not None and tasks.filter(id=rival.job.id).exists()
        if rival and not is_rival_a_task and rival.job.start > (task.array_submit or 0):
            continue  # the id has been reused since
        if not separator or (not is_rival_a_task and arrays.has_task(tasks, slurm_id)):
            newest[name] = Meaning(task, is_array=True)
    return list(newest.values())
