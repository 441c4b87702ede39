"""One job's page, which is also shown as a dialog over other pages."""

from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.vary import vary_on_headers

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting.gpu_models import PEAK_PRECISION
from gpustats.ledger import arrays, job_search
from gpustats.ledger.models import Job
from gpustats.reports import job_runs, jobs, params, prices, slurm_ids
from gpustats.reports.errors import Problem
from gpustats.telemetry import hosts as host_series
from gpustats.telemetry.client import PrometheusError
from gpustats.web import array_rows, charts
from gpustats.web.pages import history_page, is_htmx
from gpustats.web.views import cancel, job_log
from gpustats.web.views.jobs import table

MOST_DEVICE_ROWS = 64


class HostChart(NamedTuple):
    title: str
    unit: str
    labels: dict[str, str]  # of its lines, by the name of the series


HOST_CHARTS = (
    HostChart("CPU load", "per node", {"load": "Load"}),
    HostChart("Host memory", "GiB per node", {"memory": "In use"}),
    HostChart("NFS throughput", "MiB/s", {"nfs_read": "Read", "nfs_write": "Written"}),
    HostChart("NFS latency", "ms", {"nfs_latency": "Per request"}),
)


@vary_on_headers("HX-Request")
@history_page
def detail(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    job = jobs.visible_job(caller, our_id)
    timeline = jobs.read_picture(job)
    runs = job_search.runs_of(job)
    shape = jobs.detail(job, timeline, caller)
    context: dict[str, Any] = {
        "job": shape,
        "label": job.label,
        "array_id": job.array_id,
        "phases": job_runs.phases(job, runs),
        "cpu": job_runs.cpu_use(runs),
        "fullest_run": _fullest_run(shape["runs"]),
        "xids": timeline.xids,
        "charges": prices.charges(job),
        **cancel.context(caller, job),
        **job_log.context(caller, job),
    }
    if timeline.devices:
        waits = job_runs.waits(runs)
        runs_elsewhere = job_runs.runs_elsewhere(runs, timeline)
        context["has_waits"] = bool(waits)
        context["has_moved"] = any(runs_elsewhere)
        context["heat"] = charts.heat_map(timeline, waits, runs_elsewhere)
        context["charts"] = charts.job_charts(timeline)
        context["device_rows"] = _device_rows(shape["devices"], wants_all=request.GET.get("gpus") == "all")
        context["precision"] = PEAK_PRECISION
        context["tflops"] = None if job.is_shared else charts.estimated_tflops(timeline)
    template = "parts/job.html" if is_htmx(request) else "job.html"
    return render(request, template, context)


def _device_rows(devices: list[jobs.DeviceShape], wants_all: bool) -> list[jobs.DeviceShape]:
    """Returns the devices to list: of very many, the least used."""
    if wants_all or len(devices) <= MOST_DEVICE_ROWS:
        return devices
    return sorted(devices, key=lambda device: device["avgUtilization"] or 0)[:MOST_DEVICE_ROWS]


def _fullest_run(runs: list[jobs.RunShape]) -> jobs.RunShape | None:
    """Returns the run that used most of its memory, since a request must be enough for every run."""
    reported = [run for run in runs if run["memoryEfficiencyPct"] is not None]
    return max(reported, key=lambda run: run["memoryEfficiencyPct"] or 0, default=None)


@history_page
def hosts(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    """Shows the alerts and figures of the job's nodes. They come from Prometheus, so the page fetches them later."""
    job = jobs.visible_job(caller, our_id)
    context: dict[str, Any] = {}
    if job.node_names and settings.PROMETHEUS_URL:
        try:
            context["alerts"] = host_series.alerts(job.node_names, job.label)
            context["charts"] = _host_charts(job)
        except PrometheusError:
            context["failed"] = True
    return render(request, "parts/hosts.html", context)


def _host_charts(job: Job) -> list[charts.Chart]:
    moments, values_by_name = host_series.series(job.node_names, job.label, job.start, job.end)
    drawn = []
    for chart in HOST_CHARTS:
        lines = []
        for name, label in chart.labels.items():
            if name in values_by_name:
                lines.append(charts.line(label, values_by_name[name]))
        if lines:
            drawn.append(charts.chart("lines", chart.title, chart.unit, moments, lines))
    return drawn


class SlurmIdParams(params.ClusterParams):
    job_id = params.job_id()


@history_page
def by_slurm_id(request: HttpRequest, caller: Caller, slurm_id: str) -> HttpResponse:
    """Redirects to the newest job or array with Slurm's id, or offers a choice if several clusters have one."""
    asked = SlurmIdParams.read(request.GET.dict() | {"job_id": slurm_ids.without_range(slurm_id)})
    scope = scope_of(caller)
    visible = scope.jobs()
    choices = slurm_ids.meanings(visible, asked["job_id"], asked.get("cluster"))
    if not choices:
        raise Problem(404, f"There is no GPU job {asked['job_id']} that you may see. A new job appears within minutes.")
    if len(choices) == 1:
        return redirect("array" if choices[0].is_array else "job", choices[0].job.id)
    context = table([choice.job for choice in choices])
    array_by_job = {job.id: arrays.sums_of(job, visible, scope) for job, is_array in choices if is_array}
    array_rows.show_as_arrays(context["jobs"], array_by_job)
    return render(request, "job_choice.html", {"slurm_id": asked["job_id"], **context})
