from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.vary import vary_on_headers

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.gpu_models import PEAK_PRECISION
from gpustats.api import jobs as api
from gpustats.ledger import job_search, timelines
from gpustats.ledger.models import Job
from gpustats.reports import params
from gpustats.reports.errors import Problem
from gpustats.telemetry import hosts as host_series
from gpustats.telemetry.client import PrometheusError
from gpustats.web import charts
from gpustats.web.pages import history_page
from gpustats.web.views import cancel
from gpustats.web.views.jobs import table

POINTS = 480
HOST_CHARTS = (
    ("CPU load", "per node", {"load": "Load"}),
    ("Host memory", "GiB per node", {"memory": "In use"}),
    ("NFS throughput", "MiB/s", {"nfs_read": "Read", "nfs_write": "Written"}),
    ("NFS latency", "ms", {"nfs_latency": "Per request"}),
)


@vary_on_headers("HX-Request")
@history_page
def detail(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    job = api.visible_job(caller, our_id)
    timeline = timelines.of_job(job, POINTS)
    context: dict[str, Any] = {"job": api.detail(job, timeline), "label": job.label, "phases": _phases(job)}
    context["xids"] = timeline.xids
    context |= cancel.context(caller, job)
    if timeline.devices:
        context |= {
            "heat": charts.heat_map(timeline),
            "charts": charts.job_charts(timeline),
            "precision": PEAK_PRECISION,
        }
        context["tflops"] = None if job.is_shared else charts.estimated_tflops(timeline)
    return render(request, "parts/job.html" if request.headers.get("HX-Request") else "job.html", context)


def _phases(job: Job) -> list[dict[str, Any]]:
    """Slurm's states in order; without Slurm, what the samples show."""
    runs, phases = job_search.runs_of(job), []

    def add(state: str, start: float, end: float | None = None, note: str = "") -> None:
        phases.append({"state": state, "start": start, "seconds": None if end is None else end - start, "note": note})

    for run in runs:
        until = run.end or run.seen_at
        add("PENDING", run.submit, run.start or until)
        if run.start:
            add("RUNNING", run.start, until, run.nodes)
        if run.end:
            add(run.state, run.end, note=f"exit {run.exit_code}" if run.exit_code not in ("", "0:0") else "")
    if not runs:
        add("RUNNING", job.start, job.end)
        if job.is_complete:
            add("ENDED", job.end)
    return phases


@history_page
def hosts(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    job = api.visible_job(caller, our_id)
    context: dict[str, Any] = {}
    try:
        if job.node_names and settings.PROMETHEUS_URL:
            context["alerts"] = host_series.alerts(job.node_names, job.label)
            moments, found = host_series.series(job.node_names, job.label, job.start, job.end)
            context["charts"] = []
            for title, unit, labels in HOST_CHARTS:
                if lines := [charts.line(label, found[name]) for name, label in labels.items() if name in found]:
                    context["charts"].append(charts.chart("lines", title, unit, moments, lines))
    except PrometheusError:
        context["failed"] = True
    return render(request, "parts/hosts.html", context)


class SlurmIdParams(params.ClusterParams):
    job_id = params.job_id()


@history_page
def by_slurm_id(request: HttpRequest, caller: Caller, slurm_id: str) -> HttpResponse:
    asked = SlurmIdParams.read(request.GET.dict() | {"job_id": slurm_id})
    newest = {job.cluster: job for job in params.to_filter(asked).apply(visible_jobs(caller)).order_by("start")}
    if not newest:
        raise Problem(404, f"There is no GPU job {asked['job_id']} that you may see. A new job appears within minutes.")
    if len(newest) == 1:
        return redirect("job", newest.popitem()[1].id)
    return render(request, "job_choice.html", {"slurm_id": asked["job_id"], **table(list(newest.values()))})
