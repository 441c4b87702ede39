"""/api/v1/statements"""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from django.http import HttpResponseBase
from django.urls import path
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from gpustats.api.auth import required_caller
from gpustats.api.jobs import public_url
from gpustats.api.rendering import csv_download
from gpustats.api.schema import described
from gpustats.billing.models import Line
from gpustats.billing.months import Calendar
from gpustats.reports import params, statement_csv, statement_jobs, statements


class StatementParams(params.FormatParams):
    account = params.Text("One account and those below it, or - for time with no account", params.owner)


class StatementJobsParams(params.FormatParams):
    account = params.Text("One account, or - for time with no account", params.owner)
    line = params.Text("The id of one line, of any kind")
    kind = serializers.ChoiceField(
        [*Line.Kind.values, statement_jobs.ALL_KINDS], default="usage", help_text="The kind of the lines"
    )
    limit = serializers.IntegerField(min_value=1, max_value=params.LARGEST_PAGE, default=100)
    cursor = serializers.IntegerField(min_value=0, default=0, help_text="From a `next` link")


class StatementList(TypedDict):
    results: list[statements.Summary]


class StatementJobsPage(TypedDict):
    results: list[statement_jobs.JobShape]
    next: str | None


class StatementListView(APIView):
    @described("listStatements", params.FormatParams, StatementList, csv=True)
    def get(self, request: Request) -> HttpResponseBase:
        """Each month's state and total, newest first."""
        asked = params.FormatParams.read(request.query_params)
        summaries = statements.summaries(required_caller(request))
        if asked.get("format") == "csv":
            return _csv("statements", statement_csv.SUMMARY_COLUMNS, statement_csv.summary_rows(summaries), asked)
        return Response({"results": summaries})


class StatementView(APIView):
    @described("getStatement", StatementParams, statements.StatementShape, csv=True)
    def get(self, request: Request, month: str) -> HttpResponseBase:
        """A month's lines and totals by account. An open month is a preview."""
        asked = StatementParams.read(request.query_params)
        statement = statements.statement(required_caller(request), month, asked.get("account"))
        if asked.get("format") == "csv":
            return _csv(f"statement-{month}", statement_csv.LINE_COLUMNS, statement_csv.line_rows(statement), asked)
        return Response(statement)


class StatementJobsView(APIView):
    @described("listStatementJobs", StatementJobsParams, StatementJobsPage, csv=True)
    def get(self, request: Request, month: str) -> HttpResponseBase:
        """The jobs behind a month's lines. CSV gives all of them."""
        asked = StatementJobsParams.read(request.query_params)
        caller = required_caller(request)
        choice = statement_jobs.Choice(asked.get("account"), asked.get("line"), asked["kind"])
        if asked.get("format") == "csv":
            rows = statement_csv.job_rows(statement_jobs.all_jobs(caller, month, choice), Calendar().currency(month))
            return _csv(f"statement-{month}-jobs", statement_csv.JOB_COLUMNS, rows, asked)
        results, total_count = statement_jobs.page(caller, month, choice, asked["cursor"], asked["limit"])
        page: StatementJobsPage = {"results": results, "next": None}
        next_cursor = asked["cursor"] + asked["limit"]
        if next_cursor < total_count:
            page["next"] = replace_query_param(public_url(request), "cursor", next_cursor)
        return Response(page)


def _csv(
    name: str, columns: list[str], rows: Iterable[statement_csv.Row], asked: Mapping[str, Any]
) -> HttpResponseBase:
    name = statement_csv.file_name(name, asked.get("account"))
    return csv_download(name, columns, rows, for_spreadsheet=bool(asked.get("spreadsheet")))


urlpatterns = [
    path("api/v1/statements", StatementListView.as_view()),
    path("api/v1/statements/<str:month>", StatementView.as_view(), name="api-statement"),
    path("api/v1/statements/<str:month>/jobs", StatementJobsView.as_view(), name="api-statement-jobs"),
]
