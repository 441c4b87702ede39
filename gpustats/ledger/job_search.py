"""Finds jobs."""

import re
import time
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import BigIntegerField, Case, Count, F, FloatField, Q, QuerySet, Subquery, Sum, Value, When
from django.db.models.functions import Cast, Coalesce, NullIf

from gpustats.accounting.devices import short_name
from gpustats.accounting.levels import UNDERUTILIZED_BELOW
from gpustats.ledger import node_models
from gpustats.ledger.models import Finding, Hold, Job, JobAlias, Node, State
from jobs.models import Cluster, Run

JOB_ID = re.compile(r"0*([0-9]{1,18})(?:([_+ ])([0-9]{1,10}))?")
# Under the limit once rounded to a decimal, as the figure that is shown.
UNDERUTILIZED = Q(busy_seconds__lt=F("gpu_seconds") * ((UNDERUTILIZED_BELOW - 0.05) / 100))


def _mean(part: str, whole: str) -> Coalesce:
    return Coalesce(F(part) / NullIf(F(whole), Value(0.0)), Value(-1.0), output_field=FloatField())


# None is null, so that a page can end on any value. What is unknown sorts as least.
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
}
TEXT_ORDERINGS = ("userName", "account", "state")


@dataclass(frozen=True)
class JobFilter:
    job_id: str | None = None
    cluster: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    model: str | None = None
    state: str | None = None
    node: str | None = None
    start: float | None = None
    end: float | None = None
    underutilized: bool | None = None
    running: bool | None = None
    search: str | None = None
    finding: str | None = None

    def apply(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        equal = {name: getattr(self, name) for name in ("cluster", "user", "account", "partition", "qos")}
        jobs = jobs.filter(overlapping(self.start, self.end), **{k: v for k, v in equal.items() if v is not None})
        if self.model is not None:
            jobs = jobs.filter(_has_model(self.model))
        if self.job_id:
            jobs = jobs.filter(has_id(self.job_id))
        if self.state:
            jobs = jobs.filter(state__in=self.state.upper().split(","))
        if self.node:
            jobs = jobs.filter(nodes__icontains=f",{short_name(self.node)},")
        if self.underutilized is not None:
            jobs = jobs.filter(UNDERUTILIZED if self.underutilized else ~UNDERUTILIZED & Q(gpu_seconds__gt=0))
        if self.running is not None:
            jobs = jobs.filter(RUNNING if self.running else ~RUNNING)
        if self.finding:
            jobs = jobs.filter(_has_finding(self.finding))
        for word in (self.search or "").split():
            texts = ("display_id", "raw_id", "name", "user", "account", "nodes")
            jobs = jobs.filter(Q(*((f"{name}__icontains", word) for name in texts), _connector=Q.OR))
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


def model_names(wanted: str) -> set[str]:
    """Returns the stored names of a model that is given by its key in usage, or by words such as H100."""
    names = set()
    for model, others in Job.objects.values_list("model", "other_models").distinct():
        names.update([model, *others.split("\n")[1:-1]])
    return node_models.model_keys().matching(wanted, names)


def _has_model(wanted: str) -> Q:
    names = model_names(wanted)
    has_model = Q(model__in=names)
    for name in names:
        has_model |= Q(other_models__contains=f"\n{name}\n")
    return has_model


def _has_finding(code: str) -> Q:
    if code == "any":
        return Q(id__in=Finding.objects.values("job_id"))
    if code != "low-coverage":
        return Q(id__in=Finding.objects.filter(code=code).values("job_id"))
    limits = settings.FINDING_THRESHOLDS
    long_enough = Q(held_seconds__gte=F("gpu_count") * 60 * limits.shortest_minutes, is_snapshot=False)
    return long_enough & Q(device_seconds__lt=F("held_seconds") * limits.coverage_percent / 100)


def clean_job_id(text: str) -> str:
    """In a URL, the + of 123+1 arrives as a space."""
    found = JOB_ID.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text[:40]!r} is not a job id such as 123, 123_4 or 123+1")
    return found[1] + (f"{found[2].replace(' ', '+')}{int(found[3])}" if found[2] else "")


def has_id(job_id: str) -> Q:
    return Q(raw_id=job_id) if job_id.isdigit() else Q(display_id=job_id) & ~Q(display_id=F("raw_id"))


def overlapping(start: float | None, end: float | None) -> Q:
    began = Q() if end is None else Q(start__lt=end)
    if start is None:
        return began
    # A job that took no time at all belongs to the range that it starts in.
    closed = Q(closed_at__gte=start) & (Q(closed_at__gt=start) | Q(start=start))
    if end is not None and end < time.time():
        # True of every job that began in time, and it gives the index on `closed_at` an upper bound.
        lengths = Job.objects.filter(closed_at__isnull=False).annotate(length=F("closed_at") - F("start"))
        closed &= Q(closed_at__lte=Subquery(lengths.order_by("-length").values("length")[:1]) + (end + 1))
    return began & (closed | Q(closed_at=None, end__gt=start))


def ordered(jobs: QuerySet[Job], ordering: str, after: tuple[Any, int] | None = None) -> QuerySet[Job]:
    """Each job gets a `rank`; that and its id, given as `after`, fetch the jobs that follow it."""
    sign, beyond = ("-", "lt") if ordering.startswith("-") else ("", "gt")
    ranked = jobs.annotate(rank=ORDERINGS[ordering.lstrip("-")]).order_by(f"{sign}rank", f"{sign}id")
    if after:
        further = Q(**{f"rank__{beyond}": after[0]}) | Q(**{f"id__{beyond}": after[1]})
        ranked = ranked.filter(further, **{f"rank__{beyond}e": after[0]})
    return ranked


def first(jobs: QuerySet[Job], ordering: str, count: int) -> QuerySet[Job]:
    """The start of `ordered`. For the most wasteful, an index rules out nearly all complete jobs beforehand."""
    if ordering == "-wastedGpuHours":
        complete = (
            jobs.filter(closed_waste__isnull=False).order_by("-closed_waste").values_list("closed_waste", flat=True)
        )
        for least in complete[count - 1 : count]:
            jobs = jobs.filter(Q(closed_at=None) | Q(closed_waste__gte=least))
    return ordered(jobs, ordering)[:count]


def by_our_id(jobs: QuerySet[Job], our_id: int) -> Job | None:
    alias = JobAlias.objects.filter(id=our_id).values("job_id")
    return jobs.filter(id=our_id).first() or jobs.filter(id__in=alias).first()


def cluster_names() -> list[str]:
    labels = Node.objects.values_list("cluster", flat=True).distinct()
    return sorted({*labels, *Cluster.objects.values_list("name", flat=True)} - {""})


def runs_of(job: Job) -> list[Run]:
    started = Hold.objects.filter(job=job).exclude(run=None).values_list("run_id", flat=True)
    return list(Run.objects.filter(id__in=[*started, job.last_run_id or 0]).order_by("submit", "start"))


def overview(jobs: QuerySet[Job]) -> dict[str, float]:
    """Sums over the jobs that have a reading."""
    sums = {
        name: Sum(name)
        for name in ("gpu_seconds", "busy_seconds", "memory_seconds", "memory_used_seconds", "gpu_count")
    }
    found = jobs.filter(gpu_seconds__gt=0).aggregate(
        jobs=Count("*"), underutilized=Count("id", filter=UNDERUTILIZED), **{f"total_{k}": v for k, v in sums.items()}
    )
    return {name.removeprefix("total_"): value or 0 for name, value in found.items()}
