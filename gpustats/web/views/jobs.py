from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import serializers

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.findings.kinds import TITLES
from gpustats.ledger import job_search
from gpustats.ledger.models import Finding, Job, Review
from gpustats.reports import jobs as shapes
from gpustats.reports import params
from gpustats.web.pages import history_page

PAGE = 50
MOST_COUNTED = 10_000  # counting further would cost more than the page
COLUMNS = (
    ("Job", "jobId", False),
    ("User", "userName", False),
    ("Account", "account", False),
    ("GPUs", "gpuCount", True),
    ("Nodes", "", False),
    ("Utilization", "avgUtilization", False),
    ("Memory", "avgMemoryPct", True),
    ("Grade", "", False),
    ("Wasted", "wastedGpuHours", True),
    ("State", "state", False),
    ("Started", "start", False),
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
    page = serializers.IntegerField(min_value=1, max_value=MOST_COUNTED // PAGE, default=1)


@history_page
def job_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    asked = PageParams.read(request.GET)
    ordering = asked["ordering"] if request.GET.get("ordering") else "-wastedGpuHours"
    jobs, first = params.to_filter(asked).apply(visible_jobs(caller)), (asked["page"] - 1) * PAGE
    count = jobs.values("id")[: MOST_COUNTED + 1].count()
    shown = list(job_search.first(jobs, ordering, first + PAGE)[first:])
    context = {
        **table(shown, ordering),
        "count": min(count, MOST_COUNTED),
        "count_is_cut": count > MOST_COUNTED,
        "first": first + 1,
        "last": first + len(shown),
        "previous": asked["page"] - 1,
        "next": asked["page"] + 1 if first + PAGE < min(count, MOST_COUNTED) else None,
        "findings": {"any": "Any finding", **TITLES},
        "filters": [(name, label, request.GET.get(name, "")) for name, label in MORE_FILTERS.items()],
        "has_more_filters": any(request.GET.get(name) for name in (*MORE_FILTERS, "from", "to")),
        "is_filtered": params.to_filter(asked) != job_search.JobFilter(),
        "csv": {name: value for name, value in request.GET.items() if name not in ("page", "job")}
        | {"ordering": ordering},
    }
    return render(request, "jobs.html", context)


def _column(label: str, name: str, is_number: bool, ordering: str) -> dict[str, Any]:
    direction = {name: "ascending", f"-{name}": "descending"}.get(ordering, "") if name else ""
    # A click turns the order round; the first click puts text from A, and numbers from the largest.
    descend = direction == "ascending" if direction else name not in job_search.TEXT_ORDERINGS
    on_click = f"-{name}" if descend else name
    return {"label": label, "name": name, "is_number": is_number, "direction": direction, "next": on_click}


def table(jobs: list[Job], ordering: str = "") -> dict[str, Any]:
    """The context of parts/job_table.html."""
    sparklines = dict(Review.objects.filter(job_id__in=[job.id for job in jobs]).values_list("job_id", "sparkline"))
    findings = Finding.objects.filter(job_id__in=[job.id for job in jobs]).order_by("gpu_seconds")
    costliest = {job_id: TITLES[code] for job_id, code in findings.values_list("job_id", "code")}
    return {
        "jobs": [
            {**shape, "sparkline": bytes(sparklines.get(shape["id"]) or b""), "finding": costliest.get(shape["id"])}
            for shape in shapes.job_shapes(jobs)
        ],
        "columns": [_column(*column, ordering) for column in COLUMNS],
    }
