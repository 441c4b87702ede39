"""Whether job labels are missing across the site, judged from what is stored.

One node without hooks is not enough: Nodes and doctor name it, and the other nodes' figures are right.
"""

from typing import NamedTuple

from django.db.models import Max

from gpustats.ledger import capacity, job_search
from gpustats.ledger.models import Job, Node

UNSEEN_SECONDS = 180  # longer than a prolog and a scrape take


class Labels(NamedTuple):
    are_missing: bool
    last_seen: float | None = None  # of the open jobs that have lost their label


def check(until: float, knows_jobs: bool) -> Labels:
    """Judges the minutes before `until`. `knows_jobs` says that Slurm's records are up to date."""
    since = until - UNSEEN_SECONDS
    are_missing = _most_jobs_are_unseen(since) if knows_jobs else _most_work_has_no_job(since, until)
    if not are_missing:
        return Labels(are_missing=False)
    unseen_jobs = Job.objects.filter(job_search.RUNNING, last_seen__lt=since)
    return Labels(are_missing=True, last_seen=unseen_jobs.aggregate(last=Max("last_seen"))["last"])


def _most_jobs_are_unseen(since: float) -> bool:
    """Returns whether most of the jobs that Slurm runs on reporting nodes have no labelled sample."""
    reporting = {name.lower() for name in Node.objects.filter(last_seen__gte=since).values_list("name", flat=True)}
    running = Job.objects.filter(job_search.OPEN, state="RUNNING", last_run__start__lte=since)
    seen = 0
    unseen = 0
    for job in running.only("nodes", "last_seen"):
        if (job.last_seen or 0) >= since:
            seen += 1
        elif any(name.lower() in reporting for name in job.node_names):
            unseen += 1
    return unseen > seen


def _most_work_has_no_job(since: float, until: float) -> bool:
    seconds = {part: float(values.sum()) for part, values in capacity.breakdown([since, until]).items()}
    return seconds["unlabelled"] > seconds["busy"] + seconds["unused"]
