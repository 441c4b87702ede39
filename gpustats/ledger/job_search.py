"""Finds jobs."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import (
    BigIntegerField,
    Case,
    Count,
    F,
    FloatField,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
    When,
)
from django.db.models.functions import Cast, Coalesce, NullIf

from gpustats.accounting.devices import short_name
from gpustats.accounting.levels import UNDERUTILIZED_BELOW
from gpustats.ledger import job_table, node_models, parts, reviews
from gpustats.ledger.models import Finding, Harm, Hold, Job, JobAlias, Node, State
from jobs.models import Cluster, Run

JOB_ID = re.compile(r"0*(?P<number>[0-9]{1,18})(?:(?P<separator>[_+ ])(?P<index>[0-9]{1,10}))?")
# Under the limit once rounded to a decimal, as the figure that is shown.
UNDERUTILIZED = Q(busy_seconds__lt=F("gpu_seconds") * ((UNDERUTILIZED_BELOW - 0.05) / 100))


def _mean(part: str, whole: str) -> Coalesce:
    return Coalesce(F(part) / NullIf(F(whole), Value(0.0)), Value(-1.0), output_field=FloatField())


ROUNDING_SECONDS = 0.001  # a folded list sorts by rounded sums
# No value here is ever null, so that a page can end on any value. What is unknown sorts as least.
ORDERINGS: dict[str, Any] = {
    "start": F("start"),
    "firstSeen": Coalesce("first_seen", "start"),
    "lastSeen": Coalesce("last_seen", "end"),
    "jobId": Case(
        When(raw_id__regex=r"^[0-9]{1,18}$", then=Cast("raw_id", BigIntegerField())),
        default=Value(0),
        output_field=BigIntegerField(),
    ),
    "userName": F("user"),
    "account": F("account"),
    "state": F("state"),
    "gpuCount": F("gpu_count"),
    "gpuHours": F("gpu_seconds"),
    "allocatedGpuHours": Coalesce("allocated_seconds", Value(-1.0)),
    "wastedGpuHours": F("gpu_seconds") - F("busy_seconds"),
    "idleGpuHours": F("idle_seconds"),
    "energyKwh": F("joules"),
    "avgUtilization": _mean("busy_seconds", "gpu_seconds"),
    "avgMemoryPct": _mean("memory_used_seconds", "memory_seconds"),
    "coveragePct": _mean("device_seconds", "held_seconds"),
    "recoverableGpuHours": F("recoverable_seconds"),  # an alias, as it depends on the chosen findings
}
TEXT_ORDERINGS = ("userName", "account", "state")
OWNER_FIELDS = ("user", "account", "partition", "qos")
SEARCHED_FIELDS = ("display_id", "raw_id", "name", "user", "account", "nodes")
OVERVIEW_SUMS = ("gpu_seconds", "busy_seconds", "memory_seconds", "memory_used_seconds", "gpu_count")


Choice = str | tuple[str, ...] | None  # a job passes if it has any of the values


@dataclass(frozen=True)
class JobFilter:
    """What jobs can be chosen by. None means any."""

    job_id: Choice = None
    cluster: Choice = None
    user: Choice = None
    account: Choice = None
    partition: Choice = None
    qos: Choice = None
    model: Choice = None
    state: Choice = None
    node: Choice = None
    start: float | None = None
    end: float | None = None
    underutilized: bool | None = None
    running: bool | None = None
    search: str | None = None
    finding: Choice = None
    array: int | None = None

    def values(self, name: str) -> tuple[str, ...]:
        """Returns the values of a field that may have several."""
        choice: Choice = getattr(self, name)
        if choice is None:
            return ()
        return (choice,) if isinstance(choice, str) else choice

    def owners(self, jobs: QuerySet[Job], fields: Iterable[str] = OWNER_FIELDS) -> dict[str, set[str]]:
        """Returns the wanted names of each field that has some, spelled as those jobs spell them."""
        return {field: _spellings(jobs, field, self.values(field)) for field in fields if self.values(field)}

    def apply(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        for field, names in self.owners(jobs).items():
            jobs = jobs.filter(_has_account(names) if field == "account" else Q(**{f"{field}__in": names}))
        jobs = jobs.filter(overlapping(self.start, self.end))
        if self.cluster is not None:
            jobs = jobs.filter(cluster__in=self.values("cluster"))
        if self.model is not None:
            jobs = jobs.filter(_has_model(self.values("model")))
        if self.job_id:
            jobs = jobs.filter(_any_of(has_id, self.values("job_id")))
        if self.array is not None:
            jobs = jobs.filter(array_id=self.array)
        if self.state:
            jobs = jobs.filter(_any_of(_has_state, self.values("state")))
        if self.node:
            jobs = jobs.filter(_any_of(_has_node, self.values("node")))
        if self.underutilized is not None:
            well_used = ~UNDERUTILIZED & Q(gpu_seconds__gt=0)  # an unmeasured job is neither
            is_to_blame = UNDERUTILIZED & ~Q(id__in=Harm.objects.values("job_id"))
            jobs = jobs.filter(is_to_blame if self.underutilized else well_used)
        if self.running is not None:
            jobs = jobs.filter(RUNNING if self.running else ~RUNNING)
        for word in (self.search or "").split():
            jobs = jobs.filter(_has_word(word))
        if self.finding:
            jobs = _with_findings(jobs, self.values("finding"))
        return jobs


# "Running" depends on whose word counts. These are all of its meanings.
OPEN = Q(closed_at=None)  # not `Job.is_complete`; it may still be waiting
RUNNING = OPEN & ~Q(state="PENDING")  # by the word of Slurm or of samples
STATES_ON_NODES = ("RUNNING", "SUSPENDED")
RUNNING_IN_SLURM = OPEN & Q(state__in=STATES_ON_NODES)  # by Slurm's word alone


def seen_by_last_capture() -> Q:
    """Matches the jobs that are running by the word of samples alone."""
    return OPEN & Q(last_seen__gte=Subquery(State.objects.values("horizon")[:1]))


def is_running_in_slurm(job: Job) -> bool:
    """RUNNING_IN_SLURM, for a job that is already loaded."""
    return not job.is_complete and job.state in STATES_ON_NODES


def has_ended_in_slurm(job: Job) -> bool:
    """Returns whether Slurm says that the job is over for good, so that a series which still names it is stale."""
    return not job.is_active and job.state != "REQUEUED"


def model_names(*wanted: str) -> set[str]:
    """Returns the stored names of models that are given by their keys in usage, or by words such as H100."""
    names = set()
    for model, others in Job.objects.values_list("model", "other_models").distinct():
        names.add(model)
        names.update(others.split("\n")[1:-1])  # each has a newline on both sides
    model_keys = node_models.model_keys()
    return {name for words in wanted for name in model_keys.matching(words, names)}


def _spellings(jobs: QuerySet[Job], field: str, wanted: Sequence[str]) -> set[str]:
    """Returns the wanted names. One that the jobs have only in another letter case is joined by their spellings."""
    missing = {name for name in wanted if name and not jobs.filter(**{field: name}).exists()}
    if not missing:
        return set(wanted)
    # A job has only its last run's names.
    requeued = Hold.objects.filter(job__in=jobs.filter(run_count__gt=1), run__isnull=False)
    stored = {
        *jobs.values_list(field, flat=True).distinct(),
        *requeued.values_list(f"run__{field}", flat=True).distinct(),
    }
    folded = {name.casefold() for name in missing - stored}  # here, as SQLite knows only the case of ASCII
    return {*wanted, *(name for name in stored if name.casefold() in folded)}


def _any_of(condition: Callable[[str], Q], values: Iterable[str]) -> Q:
    has_any = Q()
    for value in values:
        has_any |= condition(value)
    return has_any


def _has_account(names: set[str]) -> Q:
    """Matches the jobs that have a run in one of the accounts."""
    in_earlier_run = parts.has_other_account(names)
    if not Job.objects.filter(parts.MOVED).filter(in_earlier_run).exists():
        return Q(account__in=names)  # nearly always, and the index then serves alone
    return Q(account__in=names) | (parts.MOVED & in_earlier_run)


def _has_state(states: str) -> Q:
    return Q(state__in=states.upper().split(","))


def _has_node(name: str) -> Q:
    return Q(nodes__icontains=f",{short_name(name)},")


def _has_model(wanted: Sequence[str]) -> Q:
    names = model_names(*wanted)
    has_model = Q(model__in=names)
    for name in names:
        has_model |= Q(other_models__contains=f"\n{name}\n")
    return has_model


def _has_word(word: str) -> Q:
    has_word = Q()
    for name in SEARCHED_FIELDS:
        has_word |= Q(**{f"{name}__icontains": word})
    return has_word


def _with_findings(jobs: QuerySet[Job], codes: Sequence[str]) -> QuerySet[Job]:
    """Returns the jobs that have one of the findings, each with its `recoverable_seconds`."""
    seconds_by_part = recoverable_of_parts(job_table.parts_among(jobs), codes)
    has_stored_finding = Q(id__in=findings_with(codes).values("job_id")) & job_table.is_whole(jobs)
    has_finding = has_stored_finding | Q(id__in=list(seconds_by_part))
    if "low-coverage" in codes:
        has_finding |= _has_low_coverage()
    return _with_recoverable(jobs.filter(has_finding), codes, seconds_by_part)


def _has_low_coverage() -> Q:
    # Low coverage is not stored as a finding, as it follows from the job's own sums.
    limits = settings.FINDING_THRESHOLDS
    long_enough = Q(held_seconds__gte=F("gpu_count") * 60 * limits.shortest_minutes, is_snapshot=False)
    return long_enough & Q(device_seconds__lt=F("held_seconds") * limits.coverage_percent / 100)


def findings_with(codes: Sequence[str]) -> QuerySet[Finding]:
    """Returns the stored findings that have one of the codes. No code, or `any`, means all."""
    if not codes or "any" in codes:
        return Finding.objects.all()
    return Finding.objects.filter(code__in=codes)


def recoverable_of_parts(jobs: list[Job], codes: Sequence[str]) -> dict[int, float]:
    """Returns the GPU-seconds of the parts' findings that have one of the codes, as those are not stored."""
    wants_all = not codes or "any" in codes
    seconds_by_part = {}
    for our_id, result in reviews.of_parts(jobs).items():
        if findings := [finding for finding in result.findings if wants_all or finding.code in codes]:
            seconds_by_part[our_id] = sum(finding.gpu_seconds for finding in findings)
    return seconds_by_part


def _with_recoverable(jobs: QuerySet[Job], codes: Sequence[str], seconds_by_part: dict[int, float]) -> QuerySet[Job]:
    of_job = findings_with(codes).filter(job=OuterRef("id")).values("job")
    seconds = of_job.annotate(seconds=Sum("gpu_seconds")).values("seconds")
    stored = Coalesce(Subquery(seconds), Value(0.0), output_field=FloatField())
    if not job_table.may_have_parts(jobs):
        return jobs.alias(recoverable_seconds=stored)
    of_parts = [When(id=our_id, then=Value(float(seconds))) for our_id, seconds in seconds_by_part.items()]
    of_whole_jobs = When(job_table.is_whole(jobs), then=stored)
    return jobs.alias(recoverable_seconds=Case(of_whole_jobs, *of_parts, default=Value(0.0)))


def clean_job_id(text: str) -> str:
    """Returns a job id as Slurm writes it, or raises ValueError."""
    parts = JOB_ID.fullmatch(text.strip())
    if not parts:
        raise ValueError(f"{text[:40]!r} is not a job id such as 123, 123_4 or 123+1")
    if not parts["separator"]:
        return parts["number"]
    separator = parts["separator"].replace(" ", "+")  # in a URL, the + of 123+1 arrives as a space
    return f"{parts['number']}{separator}{int(parts['index'])}"


def has_id(job_id: str) -> Q:
    """Matches a plain number as a raw id, and 123_4 or 123+1 as the id that Slurm displays."""
    if job_id.isdigit():
        return Q(raw_id=job_id)
    return Q(display_id=job_id) & ~Q(display_id=F("raw_id"))


def overlapping(start: float | None, end: float | None) -> Q:
    """Matches the jobs that have time in a range. None leaves that end open."""
    began = Q() if end is None else Q(start__lt=end)
    if start is None:
        return began
    # A job that took no time at all belongs to the range that it starts in.
    closed = Q(closed_at__gte=start) & (Q(closed_at__gt=start) | Q(start=start))
    if end is not None and end < time.time():
        # True of every job that began in time, and it gives the index on `closed_at` an upper bound.
        lengths = Job.objects.filter(closed_at__isnull=False).annotate(length=F("closed_at") - F("start"))
        longest = Subquery(lengths.order_by("-length").values("length")[:1])
        closed &= Q(closed_at__lte=longest + (end + 1))
    return began & (closed | Q(closed_at=None, end__gt=start))


def ordered(jobs: QuerySet[Job], ordering: str, after: tuple[Any, int] | None = None) -> QuerySet[Job]:
    """Sorts jobs by one of ORDERINGS, with a leading - for descending, and gives each a `rank`.

    Pass a job's rank and id as `after` to get the jobs that follow it.
    """
    if ordering.lstrip("-") == "recoverableGpuHours" and "recoverable_seconds" not in jobs.query.annotations:
        jobs = _with_recoverable(jobs, (), recoverable_of_parts(job_table.parts_among(jobs), ()))
    is_descending = ordering.startswith("-")
    sign = "-" if is_descending else ""
    ranked = jobs.annotate(rank=ORDERINGS[ordering.lstrip("-")]).order_by(f"{sign}rank", f"{sign}id")
    if not after:
        return ranked
    rank, our_id = after
    if is_descending:
        return ranked.filter(Q(rank__lt=rank) | Q(id__lt=our_id), Q(rank__lte=rank))
    return ranked.filter(Q(rank__gt=rank) | Q(id__gt=our_id), Q(rank__gte=rank))


def first(jobs: QuerySet[Job], ordering: str, count: int) -> QuerySet[Job]:
    """Returns the first jobs of `ordered`."""
    return ordered(jobs.filter(may_be_first(jobs, ordering, count)), ordering)[:count]


def may_be_first(jobs: QuerySet[Job], ordering: str, count: int) -> Q:
    """Returns a test that the first jobs of `ordered` all pass. By waste, an index rules out nearly all others."""
    if ordering == "-wastedGpuHours":
        complete = jobs.filter(closed_waste__isnull=False).order_by("-closed_waste")
        wastes = complete.values_list("closed_waste", flat=True)
        least_waste = next(iter(wastes[count - 1 : count]), None)
        if least_waste is not None:
            return Q(closed_at=None) | Q(closed_waste__gte=least_waste - ROUNDING_SECONDS)
    return Q()


def by_our_id(jobs: QuerySet[Job], our_id: int) -> Job | None:
    """Returns the job that has an id, or the job that it has since been merged into."""
    alias = JobAlias.objects.filter(id=our_id).values("job_id")
    return jobs.filter(id=our_id).first() or jobs.filter(id__in=alias).first()


def cluster_names() -> list[str]:
    """Returns the clusters that series' labels or Slurm have named."""
    labels = Node.objects.values_list("cluster", flat=True).distinct()
    slurm_names = Cluster.objects.values_list("name", flat=True)
    return sorted({*labels, *slurm_names} - {""})


def runs_of(job: Job) -> list[Run]:
    """Returns a job's runs, oldest first. The last may not have started."""
    started = Hold.objects.filter(job=job).exclude(run=None).values_list("run_id", flat=True)
    runs = Run.objects.filter(id__in=[*started, job.last_run_id or 0]).order_by("submit", "start")
    return [run for run in runs if job.has_run(run.id)]


def overview(jobs: QuerySet[Job]) -> dict[str, float]:
    """Returns the count and sums of the jobs that have a reading."""
    sums = {f"total_{name}": Sum(name) for name in OVERVIEW_SUMS}  # Django refuses a field's own name
    measured = jobs.filter(gpu_seconds__gt=0)
    totals = measured.aggregate(jobs=Count("*"), underutilized=Count("id", filter=UNDERUTILIZED), **sums)
    return {name.removeprefix("total_"): value or 0 for name, value in totals.items()}
