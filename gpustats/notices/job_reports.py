"""The report on a job, or on a whole array, that has ended with notable waste."""

from typing import NamedTuple

from django.conf import settings
from django.db.models import Max, QuerySet, Sum

from gpustats.accounting import figures
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import arrays
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Finding, Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage import totals
from gpustats.notices import fairness
from gpustats.notices.letters import Draft, one_line
from gpustats.notices.models import Kind
from gpustats.reports import common_findings
from gpustats.reports.costs import costs, unpriced_hours
from jobs.array_tasks import UNFINISHED

LEAST_WASTED_PART = 0.2  # of the measured time; a slow start is no news in a job that then ran well for a week


class Ending(NamedTuple):
    """A job or an array that may deserve a report."""

    job: Job  # for an array, any one of its tasks
    wasted_seconds: float

    @property
    def about(self) -> str:
        """What the report is about. It rests on Slurm's names, as linking may give the job another id of ours."""
        if self.job.array_id is not None:
            return f"array {self.job.array_id} on {self.job.array_cluster}"
        return f"job {self.job.raw_id} on {self.job.last_run.cluster if self.job.last_run else ''}"


def endings(jobs: QuerySet[Job], start: float, end: float) -> list[Ending]:
    """Returns the jobs with enough waste that ended in a range, and such arrays with a task that did. Worst first."""
    ended = jobs.filter(closed_at__gt=start, closed_at__lte=end, is_active=False).exclude(user="")
    wasted_by_job = dict(
        Finding.objects.filter(fairness.HAS_WASTE, job__in=ended.filter(array_id=None))
        .values_list("job_id")
        .annotate(seconds=Sum("gpu_seconds"))
        .filter(seconds__gte=_least_seconds())
    )
    singles = Job.objects.select_related("last_run").in_bulk(wasted_by_job)
    found = [Ending(job, wasted_by_job[job.id]) for job in singles.values()]

    one_task_each = ended.exclude(array_id=None).values("array_id", "array_cluster", "user").annotate(task=Max("id"))
    for task in Job.objects.filter(id__in=one_task_each.values("task")):
        seconds = _wasted_seconds(_all_of(task))
        if seconds >= _least_seconds():
            found.append(Ending(task, seconds))
    return sorted(found, key=lambda ending: (-ending.wasted_seconds, ending.job.id))


@one_state()
def draft(ending: Ending, ready_until: float) -> Draft | None:
    """Returns the report, or None if it is too early for one or the job does not deserve one."""
    job = ending.job
    scope = Scope(user=job.user)
    jobs = _all_of(job)
    if job.state in UNFINISHED or not _has_ended(jobs, ready_until):
        return None
    if job.array_id is None:
        whole, priced, task_count = job, totals.amounts_by_job([job]).get(job.id), None
    else:
        sums = arrays.sums_of(job, scope.jobs(), scope)
        if sums is None or not sums.has_ended:
            return None
        whole, priced, task_count = sums.as_job, sums.priced, sum(sums.states.values())

    wasteful = fairness.with_sure_waste(jobs)
    wasted_seconds = _wasted_seconds(wasteful)
    if wasted_seconds < max(_least_seconds(), LEAST_WASTED_PART * whole.gpu_seconds):
        return None
    title = f"Job {one_line(job.display_id)}" if job.array_id is None else f"Array {job.array_id}"
    context = {
        "title": title,
        "name": one_line(job.name),
        "cluster": one_line(job.cluster),
        "path": f"/jobs/{job.id}" if job.array_id is None else f"/jobs/{job.id}/array",
        "ended": whole.end,
        "task_count": task_count,
        "wasteful_count": wasteful.count(),
        "totals": figures.totals(whole),
        "cost": costs(priced, None)["cost"],
        "unpriced_hours": unpriced_hours(priced),
        "wasted_hours": figures.hours(wasted_seconds),
        "changes": common_findings.of_array(wasteful, scope),
    }
    return Draft(Kind.REPORT, f"{title} could have saved {wasted_seconds / HOUR:,.1f} GPU-hours", context)


def _all_of(job: Job) -> QuerySet[Job]:
    if job.array_id is None:
        return Job.objects.filter(id=job.id)
    return arrays.tasks_beside(job, Job.objects.all())


def _has_ended(jobs: QuerySet[Job], ready_until: float) -> bool:
    """Returns whether they have all ended in time and been reviewed."""
    late = jobs.exclude(arrays.IS_RANGE).exclude(closed_at__lte=ready_until, is_active=False)
    return not late.exists() and not jobs.filter(review__is_due=True).exists()


def _wasted_seconds(jobs: QuerySet[Job]) -> float:
    sums = Finding.objects.filter(fairness.HAS_WASTE, job__in=jobs).aggregate(seconds=Sum("gpu_seconds"))
    return float(sums["seconds"] or 0)


def _least_seconds() -> float:
    return float(settings.NOTICES.least_waste_hours * HOUR)
