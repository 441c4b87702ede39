"""The months, a month's accounts, one account's statement, and a line's jobs."""

import time
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import serializers

from gpustats.access.callers import Caller
from gpustats.billing import drafts, months
from gpustats.billing.months import Calendar
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Price
from gpustats.reports import params, statement_jobs, statement_overview, statements
from gpustats.reports.errors import Problem
from gpustats.web.pages import history_page

JOBS_PER_PAGE = 100
MOST_ADJUSTMENTS_SHOWN = 50


class AccountParams(params.Params):
    account = params.Text("One account, or - for time with no account", params.owner)


class LineParams(AccountParams):
    line = params.Text("The id of one line")
    page = serializers.IntegerField(min_value=1, max_value=1_000_000, default=1)


@history_page
@one_state()
def month_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not statement_overview.sees_accounts(caller):
        return render(request, "statements/list.html", {"has_no_accounts": True})
    calendar = Calendar()
    summaries = statements.summaries(caller)
    listed_months = [summary["month"] for summary in summaries]
    pending = statement_overview.pending_adjustments(caller, calendar)
    context = {
        "summaries": summaries,
        "this_month": months.of_moment(time.time()),
        "closable": [month for month in listed_months if not drafts.why_not_closable(month, calendar)],
        "has_closed_month": bool(calendar.closed),
        "has_prices": Price.objects.exists(),
        "next_statement": calendar.next_in_words(),
        "adjustments": list(pending[:MOST_ADJUSTMENTS_SHOWN]),
        "adjustment_count": pending.count(),
    }
    return render(request, "statements/list.html", context)


@history_page
def month_page(request: HttpRequest, caller: Caller, month: str) -> HttpResponse:
    """Shows a month's accounts, or with `account`, that account's statement."""
    account = AccountParams.read(request.GET).get("account")
    context = _context(caller, month, account)
    if account is not None:
        return render(request, "statements/account.html", context)
    if caller.is_admin and context["statement"]["state"] == "open":
        context["closability"] = statements.closability(month)
    return render(request, "statements/month.html", context)


@history_page
def line_jobs(request: HttpRequest, caller: Caller, month: str) -> HttpResponse:
    """Shows the jobs of one line, or else of all the lines of an account or the month."""
    asked = LineParams.read(request.GET)
    choice = statement_jobs.Choice(asked.get("account"), asked.get("line"), statement_jobs.ALL_KINDS)
    offset = (asked["page"] - 1) * JOBS_PER_PAGE
    with one_state():
        context = _context(caller, month, choice.account)
        jobs, count = statement_jobs.page(caller, month, choice, offset, JOBS_PER_PAGE)
    if choice.line:
        context["line"] = _line(context["statement"], choice.line)
    context |= {
        "choice": choice,
        "jobs": jobs,
        "count": count,
        "first": offset + 1,
        "last": offset + len(jobs),
        "previous": asked["page"] - 1,
        "next": asked["page"] + 1 if offset + JOBS_PER_PAGE < count else None,
    }
    return render(request, "statements/jobs.html", context)


def _context(caller: Caller, month: str, account: str | None) -> dict[str, Any]:
    if not statement_overview.sees_accounts(caller):
        raise Problem(403, "Statements are for those who lead an account. Usage shows what your own jobs cost.")
    statement = statements.statement(caller, month, account)
    rows = statement_overview.account_rows(statement)
    if account is not None and not (rows and rows[0].account["account"] == account):
        raise Problem(404, f"The statement for {month} has nothing for that account that you may see.")
    return {"statement": statement, "rows": rows, "period": statement_overview.period_in_words(statement)}


def _line(statement: statements.StatementShape, line_id: str) -> statements.LineShape:
    for account in statement["accounts"]:
        for line in account["lines"]:
            if line["id"] == line_id:
                return line
    raise Problem(404, "There is no such line. A preview's lines change with its prices and records.")
