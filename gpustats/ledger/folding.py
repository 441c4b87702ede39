"""Sorts a list of jobs in which each array is one row."""

from typing import Any

from django.db.models import FloatField, Max, Min, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce, NullIf, Round

from gpustats.ledger import arrays, job_search
from gpustats.ledger.models import Job


def _steady(figure: Any) -> Round:
    """Returns a figure that a page can end on: a sum's last digits depend on the order in which rows are read."""
    return Round(Coalesce(figure, Value(-1.0), output_field=FloatField()), 6)


def _mean(part: str, whole: str) -> Round:
    return _steady(Sum(part) / NullIf(Sum(whole), Value(0.0)))


# A row's value in each of `job_search.ORDERINGS`. Any other is the sum of its jobs' `rank`.
RANKS: dict[str, Any] = {
    "start": arrays.FIELDS["start"],
    "firstSeen": Coalesce(Min("first_seen"), Min("start")),
    "lastSeen": Coalesce(Max("last_seen"), Max("end")),
    "jobId": Coalesce(Max("array_id"), Max("rank")),
    "userName": Max("rank"),
    "account": arrays.FIELDS["account"],
    "state": arrays.FIELDS["state"],
    "gpuCount": arrays.FIELDS["gpu_count"],
    "allocatedGpuHours": _steady(Sum("allocated_seconds")),
    "avgUtilization": _mean("busy_seconds", "gpu_seconds"),
    "avgMemoryPct": _mean("memory_used_seconds", "memory_seconds"),
    "coveragePct": _mean("device_seconds", "held_seconds"),
}


def ordered(jobs: QuerySet[Job], ordering: str, after: tuple[Any, int] | None = None) -> QuerySet[Any]:
    """As `job_search.ordered`, but gives dicts of `row_key`, `row_rank` and `row_id`, the id of one of its jobs."""
    ranked = arrays.with_row_keys(job_search.ordered(jobs, ordering).order_by())
    row_rank = RANKS.get(ordering.lstrip("-"), _steady(Sum("rank")))
    is_descending = ordering.startswith("-")
    sign = "-" if is_descending else ""
    rows: QuerySet[Any] = ranked.values("row_key").annotate(row_rank=row_rank, row_id=Min("id"))
    if after:
        rank, our_id = after
        beyond = "lt" if is_descending else "gt"
        rows = rows.filter(Q(**{f"row_rank__{beyond}": rank}) | Q(row_rank=rank, **{f"row_id__{beyond}": our_id}))
    return rows.order_by(f"{sign}row_rank", f"{sign}row_id")


def first(jobs: QuerySet[Job], ordering: str, count: int) -> QuerySet[Any]:
    """Returns the first rows of `ordered`."""
    if test := job_search.may_be_first(jobs.filter(array_id=None), ordering, count):
        jobs = jobs.filter(test | Q(array_id__isnull=False))
    return ordered(jobs, ordering)[:count]


def count_rows(jobs: QuerySet[Job], most: int) -> int:
    """Counts the rows of `ordered`, and stops at `most`."""
    if jobs.filter(array_id=None).values("id")[:most].count() == most:
        return most
    return min(ordered(jobs, "start").count(), most)
