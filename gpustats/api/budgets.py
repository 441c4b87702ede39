"""/api/v1/budgets, and the budgets' series in /metrics."""

from collections.abc import Iterator
from datetime import timedelta

from django.http import HttpResponseBase
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.rendering import csv_reply
from gpustats.api.schema import described
from gpustats.billing.budget_use import Standing
from gpustats.lib import times
from gpustats.reports import budgets, params

LABELS = ["account", "unit", "first_day", "last_day"]
MEANINGS = {
    "limit": "What the account and those below it may use, in the unit",
    "used": "What they have used",
    "used_ratio": "Used over the limit",
    "forecast": "What they will have used at the end, at the recent pace",
    "unpriced_gpu_seconds": "Billed time that a budget of money lacks, as it has no price",
    "runs_out_timestamp_seconds": "Start of the day on which it ran out, or is forecast to",
    "end_timestamp_seconds": "End of its last day",
}


class BudgetParams(params.FormatParams):
    account = params.Text("One account's own budgets")


class BudgetsView(APIView):
    @described("listBudgets", BudgetParams, budgets.Budgets, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """Budgets, with their use and a forecast."""
        asked = BudgetParams.read(request.query_params)
        reply = budgets.budgets_shape(required_caller(request), asked.get("account"))
        if asked.get("format") == "csv":
            return csv_reply("budgets", list(budgets.BudgetRow.__annotations__), reply["results"], asked)
        return Response(reply)


def series() -> Iterator[Metric]:
    """Yields the gauges of all budgets. What is unknown has no sample."""
    families = {
        name: GaugeMetricFamily(f"gpustats_budget_{name}", meaning, labels=LABELS) for name, meaning in MEANINGS.items()
    }
    for standing in budgets.for_monitoring():
        budget = standing.budget
        labels = [budget.account, budgets.unit_of(budget), str(budget.first_day), str(budget.last_day)]
        for name, value in _known_values(standing).items():
            families[name].add_metric(labels, value)
    yield from families.values()


def _known_values(standing: Standing) -> dict[str, float]:
    budget = standing.budget
    values = {
        "limit": float(budget.limit),
        "unpriced_gpu_seconds": standing.unpriced_hours * 3600,
        "end_timestamp_seconds": times.midnight(budget.last_day + timedelta(days=1)),
    }
    if standing.used is not None:
        values["used"] = float(standing.used)
        values["used_ratio"] = float(standing.used / budget.limit)
    if standing.forecast is not None:
        values["forecast"] = float(standing.forecast)
    if standing.runs_out_on:
        values["runs_out_timestamp_seconds"] = times.midnight(standing.runs_out_on)
    return values
