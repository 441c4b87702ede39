"""The list of jobs, and the table of jobs that other pages show too."""

from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.accounting.findings.kinds import TITLES
from gpustats.ledger import job_search
from gpustats.ledger.models import Job
from gpustats.reports import params
from gpustats.reports.jobs import costliest_findings, job_shapes, matching, sparklines
from gpustats.web.pages import history_page

JOBS_PER_PAGE = 50
MOST_JOBS_COUNTED = 10_000  # counting further would cost more than the page


class Column(NamedTuple):
    label: str
    ordering: str = ""  # "" if it cannot be sorted
    is_number: bool = False


COLUMNS = (
    Column("Job", "jobId"),
    Column("User", "userName"),
    Column("Account", "account"),
    Column("GPUs", "gpuCount", is_number=True),
    Column("Nodes"),
    Column("Utilization", "avgUtilization"),
    Column("Memory", "avgMemoryPct", is_number=True),
    Column("Grade"),
    Column("Wasted", "wastedGpuHours", is_number=True),
    Column("State", "state"),
    Column("Started", "start"),
)
MORE_FILTERS = {
    "user": "User",
    "account": "Account",
    "partition": "Partition",
    "qos": "QOS",
    "cluster": "Cluster",
    "node": "Node",
    "model": "GPU model",
    "state": "Slurm state",
    "job_id": "Job id",
}


class PageParams(params.ListParams):
    page = serializers.IntegerField(min_value=1, max_value=MOST_JOBS_COUNTED // JOBS_PER_PAGE, default=1)


@history_page
def job_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    asked = PageParams.read(request.GET)
    ordering = asked["ordering"] if request.GET.get("ordering") else "-wastedGpuHours"
    jobs = matching(caller, asked)
    page = asked["page"]
    page_end = page * JOBS_PER_PAGE
    page_start = page_end - JOBS_PER_PAGE
    count = jobs.values("id")[: MOST_JOBS_COUNTED + 1].count()
    shown_count = min(count, MOST_JOBS_COUNTED)
    shown = list(job_search.first(jobs, ordering, page_end)[page_start:])
    csv_query = {name: value for name, value in request.GET.items() if name not in ("page", "job")}
    context = {
        **table(shown, ordering),
        "count": shown_count,
        "count_is_cut": count > shown_count,
        "first": page_start + 1,
        "last": page_start + len(shown),
        "previous": page - 1,
        "next": page + 1 if page_end < shown_count else None,
        "findings": {"any": "Any finding", **TITLES},
        "filters": [(name, label, request.GET.get(name, "")) for name, label in MORE_FILTERS.items()],
        "has_more_filters": any(request.GET.get(name) for name in (*MORE_FILTERS, "from", "to")),
        "is_filtered": params.to_filter(asked) != job_search.JobFilter(),
        "csv": csv_query | {"ordering": ordering},
    }
    return render(request, "jobs.html", context)


def table(jobs: list[Job], ordering: str = "") -> dict[str, Any]:
    """Returns the context of parts/job_table.html."""
    sparkline_by_job = sparklines(jobs)
    finding_by_job = costliest_findings(jobs)
    rows = []
    for shape in job_shapes(jobs):
        our_id = shape["id"]
        rows.append({**shape, "sparkline": sparkline_by_job.get(our_id), "finding": finding_by_job.get(our_id)})
    return {"jobs": rows, "columns": [_heading(column, ordering) for column in COLUMNS]}


def _heading(column: Column, ordering: str) -> dict[str, Any]:
    """Returns how a column is sorted now, and the ordering that a click on it asks for."""
    ascending = column.ordering
    descending = f"-{column.ordering}"
    if column.ordering and ordering == ascending:
        direction = "ascending"
        on_click = descending
    elif ordering == descending:
        direction = "descending"
        on_click = ascending
    else:
        direction = ""
        # The first click puts text from A, and numbers from the largest.
        on_click = ascending if column.ordering in job_search.TEXT_ORDERINGS else descending
    return {
        "label": column.label,
        "name": column.ordering,
        "is_number": column.is_number,
        "direction": direction,
        "next": on_click,
    }
