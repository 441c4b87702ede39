"""An array's page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller, scope_of
from gpustats.ledger.arrays import REUSED_AFTER_SECONDS, tasks_beside
from gpustats.lib import times
from gpustats.reports import arrays, jobs
from gpustats.reports.errors import Problem
from gpustats.web.pages import history_page
from gpustats.web.views.jobs import table


@history_page
def detail(request: HttpRequest, caller: Caller, our_id: int) -> HttpResponse:
    """Shows the array that a job is in. Slurm reuses an array's id, so a link by that would not last."""
    task = jobs.visible_job(caller, our_id)
    if task.array_id is None:
        raise Problem(404, f"Job {task.display_id} is in no array.")
    scope = scope_of(caller)
    array = arrays.summary(task, scope)
    submit = task.array_submit or 0
    context = {
        "array": array,
        "tasks_query": {
            "array": task.array_id,
            "cluster": sorted({task.array_cluster, *(worst["cluster"] for worst in array["worstTasks"])} - {""}),
            "user": task.user,
            "from": times.iso(max(submit - REUSED_AFTER_SECONDS, 0)),
            "to": array["end"],
        },
        "fullest_band": max(band["tasks"] for band in array["utilization"]["bands"]),
        **table(arrays.worst_tasks(tasks_beside(task, scope.jobs()))),
    }
    return render(request, "array.html", context)
