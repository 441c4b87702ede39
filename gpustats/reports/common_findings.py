"""The findings that many jobs share: those of an array, and the changes that would save a person most."""

from typing import TypedDict

from django.db.models import Count, F, QuerySet, Sum, Window
from django.db.models.functions import RowNumber

from gpustats.accounting import figures
from gpustats.accounting.findings.kinds import ALL_TITLES, REQUEST_TITLES, Finding
from gpustats.ledger import job_search, models, parts
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.ledger.scope import Scope
from gpustats.reports import advice
from gpustats.reports.advice import Advised

BEST_CHANGES = 3


class CommonFinding(TypedDict):
    code: str
    title: str
    jobs: int  # that have it
    gpuHours: float  # of them all
    exampleId: int  # our id of the job that the message, the advice and the lines are of
    exampleDisplayId: str
    message: str
    advice: str
    sbatchLines: list[str]


def of_array(tasks: QuerySet[Job], scope: Scope) -> list[CommonFinding]:
    """Returns the findings of an array's tasks, the costliest first. The lines suit every task."""
    tasks = seen_whole(tasks, scope)
    examples = _examples(models.Finding.objects.filter(job__in=tasks))
    started = tasks.filter(last_run__start__isnull=False)
    stalling = [example.job for example in examples if example.code == "stalls"]
    task = stalling[0] if stalling else started.order_by("id").first()
    if task is None:
        return []
    advised = advice.of_job(task, [_as_finding(example) for example in examples])
    common = [_of_example(example, each) for example, each in zip(examples, advised, strict=False)]
    task_count = started.count()
    for each in advised[len(examples) :]:
        common.append(_shape(each, task, 1 if each.finding.code == "few-cpus" else task_count, 0))
    return common


@one_state()
def best_changes(scope: Scope, jobs: QuerySet[Job], start: float, end: float) -> list[CommonFinding]:
    """Returns the three changes that would save most in those of the scope's `jobs` that ran in a range.

    A job counts whole. Where fewer than three would save GPU time, the request of the largest job fills the list.
    """
    jobs = seen_whole(jobs, scope).filter(job_search.overlapping(start, end))
    findings = models.Finding.objects.filter(job__in=jobs, gpu_seconds__gt=0).exclude(code="hardware-error")
    changes = []
    for example in _examples(findings)[:BEST_CHANGES]:
        advised = _advised(example.job)
        changes += [_of_example(example, each) for each in advised if each.finding.code == example.code]
    if len(changes) < BEST_CHANGES and (largest := jobs.filter(state="COMPLETED").order_by("-held_seconds").first()):
        changes += [_shape(each, largest, 1, 0) for each in _advised(largest) if each.finding.code in REQUEST_TITLES]
    return changes[:BEST_CHANGES]


def seen_whole(jobs: QuerySet[Job], scope: Scope) -> QuerySet[Job]:
    """Leaves out the jobs that may be parts, since what is stored of those tells of other accounts' runs."""
    if scope.is_everything:
        return jobs
    moved = Job.objects.filter(parts.MOVED).exclude(user=scope.user)
    return jobs.exclude(id__in=moved.values("id"))


def _examples(findings: QuerySet[models.Finding]) -> list[models.Finding]:
    """Returns the costliest finding of each code, with the code's `jobs` and `seconds`. The costliest code is first."""
    ranked = findings.annotate(
        place=Window(RowNumber(), partition_by="code", order_by=[F("gpu_seconds").desc(), "job_id"]),
        jobs=Window(Count("*"), partition_by="code"),
        seconds=Window(Sum("gpu_seconds"), partition_by="code"),
    )
    examples = ranked.filter(place=1).prefetch_related("job")
    return sorted(examples, key=lambda example: (-vars(example)["seconds"], example.code))


def _as_finding(stored: models.Finding) -> Finding:
    return Finding(*(getattr(stored, name) for name in Finding._fields))


def _advised(job: Job) -> list[Advised]:
    return advice.of_job(job, [_as_finding(stored) for stored in job.findings.all()])


def _of_example(example: models.Finding, advised: Advised) -> CommonFinding:
    totals = vars(example)  # annotated by `_examples`
    return _shape(advised, example.job, totals["jobs"], totals["seconds"])


def _shape(advised: Advised, example: Job, jobs: int, gpu_seconds: float) -> CommonFinding:
    finding = advised.finding
    return {
        "code": finding.code,
        "title": ALL_TITLES[finding.code],
        "jobs": jobs,
        "gpuHours": figures.hours(gpu_seconds),
        "exampleId": example.id,
        "exampleDisplayId": example.display_id,
        "message": finding.message,
        "advice": finding.advice,
        "sbatchLines": advised.sbatch_lines,
    }
