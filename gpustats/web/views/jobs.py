"""The list of jobs, and the table of jobs that other pages show too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.ledger import folding, job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.reports import folded_jobs, job_totals, params, reasons
from gpustats.reports.jobs import costliest_findings, job_shapes, matching, sparklines
from gpustats.reports.known_values import known_values
from gpustats.web import array_rows, inputs, job_filters, ranges
from gpustats.web.pages import history_page, is_htmx

JOBS_PER_PAGE = 50
MOST_JOBS_COUNTED = 10_000  # counting further would cost more than the page
FILTER_NAMES = frozenset([*params.FilterParams().fields, "fold"])


class Column(NamedTuple):
    label: str
    ordering: str = ""  # "" if it cannot be sorted
    is_number: bool = False


RECOVERABLE = Column("Recoverable", "recoverableGpuHours", is_number=True)  # only in a list of findings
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
    RECOVERABLE,
    Column("State", "state"),
    Column("Started", "start"),
)


class PageParams(params.FilterParams, folded_jobs.FoldParams):
    ordering = params.ordering()
    page = serializers.IntegerField(min_value=1, max_value=MOST_JOBS_COUNTED // JOBS_PER_PAGE, default=1)


@history_page
def job_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    typed_in = inputs.read(request, PageParams)
    offered = {} if is_htmx(request) else known_values(caller)  # a refresh leaves the controls alone
    context = {
        "inputs": typed_in,
        "is_filtered": params.to_filter(typed_in.asked) != job_search.JobFilter(),
        **job_filters.context(typed_in, offered),
    }
    if not typed_in.errors:
        context |= _results(caller, typed_in)
    return render(request, "jobs.html", context, status=typed_in.status)


@one_state()
def _results(caller: Caller, typed_in: inputs.Inputs) -> dict[str, Any]:
    """Returns a page of the matching jobs, and the count and total of them all."""
    asked = typed_in.asked
    chosen = params.to_filter(asked)
    findings = chosen.values("finding")
    ordering = asked.get("ordering", "-recoverableGpuHours" if findings else "-wastedGpuHours")
    jobs = matching(caller, asked)
    page = asked["page"]
    page_end = page * JOBS_PER_PAGE
    page_start = page_end - JOBS_PER_PAGE
    if asked.get("fold"):
        count = folding.count_rows(jobs, MOST_JOBS_COUNTED + 1)
        rows = list(folding.first(jobs, ordering, page_end)[page_start:])
        shown = folded_table(caller, jobs, rows, ordering, findings)
    else:
        count = jobs.values("id")[: MOST_JOBS_COUNTED + 1].count()
        shown = table(list(job_search.first(jobs, ordering, page_end)[page_start:]), ordering, findings)
    shown_count = min(count, MOST_JOBS_COUNTED)
    csv_query = {name: values for name, values in typed_in.typed.items() if name in FILTER_NAMES}
    return {
        **shown,
        "searched_arrays": array_rows.searched_for(caller, chosen.search or ""),
        "dates": _dates(chosen),
        "total": job_totals.recoverable_hours(jobs, findings) if findings else job_totals.wasted_hours(caller, chosen),
        "count": shown_count,
        "count_is_cut": count > shown_count,
        "first": page_start + 1,
        "last": page_start + len(shown["jobs"]),
        "previous": page - 1,
        "next": page + 1 if page_end < shown_count else None,
        "csv": csv_query | {"ordering": [ordering]},
    }


def folded_table(
    caller: Caller, jobs: QuerySet[Job], rows: list[dict[str, Any]], ordering: str, findings: Sequence[str]
) -> dict[str, Any]:
    """As `table`, for some rows of `folding.ordered(jobs, ...)`."""
    folded = folded_jobs.load(caller, jobs, rows)
    context = table(folded.jobs, ordering, findings)
    array_rows.show_as_arrays(context["jobs"], folded.array_by_job)
    if findings:
        array_rows.add_recoverable(context["jobs"], jobs, rows)
    return context


def _dates(chosen: job_search.JobFilter) -> str:
    """Returns the range in words, or "" if there is none."""
    if chosen.start is not None and chosen.end is not None:
        return ranges.Range(chosen.start, chosen.end).dates
    if chosen.start is not None:
        return f"since {ranges.write_start(chosen.start)}"
    if chosen.end is not None:
        return f"up to {ranges.write_end(chosen.end)}"
    return ""


def table(jobs: list[Job], ordering: str = "", findings: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the context of parts/job_table.html. With the codes of `findings`, it shows what those could recover."""
    sparkline_by_job = sparklines(jobs)
    finding_by_job = costliest_findings(jobs)
    recoverable_by_job = job_totals.recoverable_hours_by_job(jobs, findings) if findings else {}
    rows = []
    for shape in job_shapes(jobs):
        our_id = shape["id"]
        extras = {
            "sparkline": sparkline_by_job.get(our_id),
            "finding": finding_by_job.get(our_id),
            "why": reasons.explain(shape["pendingReason"]) if shape["pendingReason"] else None,
            "recoverable": recoverable_by_job.get(our_id, 0.0),
        }
        rows.append({**shape, **extras})
    columns = [column for column in COLUMNS if findings or column != RECOVERABLE]
    return {
        "jobs": rows,
        "columns": [_heading(column, ordering) for column in columns],
        "has_recoverable": bool(findings),
    }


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
