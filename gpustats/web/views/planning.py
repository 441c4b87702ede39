"""The page for whoever decides what to buy."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.ledger import job_search
from gpustats.reports import params, planning
from gpustats.web import charts, inputs
from gpustats.web.pages import history_page
from gpustats.web.range_form import RangeForm

PRESETS = ("7d", "30d", "365d", "last-month")
MOST_CHARTS = 4  # so that it prints on two pages


@history_page
def planning_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    planning.require_access(caller)
    typed_in = inputs.read(request, params.RangeParams, also_known=("range",))
    form = RangeForm(typed_in, default="30d", offered=PRESETS)
    context: dict[str, Any] = {"inputs": typed_in, "form": form, "clusters": job_search.cluster_names()}
    if not form.errors:
        cluster = typed_in.asked.get("cluster")
        plan = planning.plan(caller, form.range.start, form.range.end, cluster)
        charted = [row for row in plan.rows if row["key"] in plan.demand_by_model][:MOST_CHARTS]
        context |= {
            "scope": {**form.range.query, "cluster": cluster},
            "plan": plan,
            "measured_rows": [row for row in plan.rows if row["cards"] is not None],
            "charts": [_chart(row, plan.demand_by_model[row["key"]]) for row in charted],
        }
    return render(request, "planning.html", context, status=typed_in.status)


def _chart(row: planning.ModelPlan, demand: planning.DemandOverTime) -> charts.Chart:
    series = [charts.line("Held", demand.held, colour="busy"), charts.line("Queued", demand.queued, colour="unused")]
    unit = "GPUs" if row["cards"] is None else f"GPUs, of {row['cards']:,.0f}"
    return charts.chart("stack", row["key"].removeprefix("NVIDIA ") or "Unknown model", unit, demand.edges, series)
