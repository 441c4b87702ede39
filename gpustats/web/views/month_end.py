"""Closing a month, and mailing its statements."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access.callers import Caller
from gpustats.billing import closing
from gpustats.billing.lines import counted
from gpustats.billing.months import Calendar
from gpustats.ledger.consistency import one_state
from gpustats.lib.errors import UserError
from gpustats.reports import statement_mail, statement_overview, statements
from gpustats.web.admin_only import admin_page

MAILING_SECONDS = 30  # of one request, well within a proxy's timeout


@admin_page
def close(request: HttpRequest, caller: Caller, month: str) -> HttpResponse:
    statements.check_month(month)
    refusal = ""
    if request.method == "POST":
        try:
            closing.close(month, caller.name, "force" in request.POST, request.POST.get("total", ""))
        except closing.Incomplete:
            refusal = "Nothing was closed, because something stands in the way."
        except UserError as error:
            refusal = str(error)
        else:
            messages.success(request, f"{statement_overview.month_in_words(month)} is closed.")
            return redirect("statement", month)

    with one_state():
        closability = statements.closability(month)
        if closability.refusal:
            messages.error(request, closability.refusal)
            return redirect("statement", month)
        statement = statements.statement(caller, month)
        is_first = not Calendar().closed
    context = {
        "statement": statement,
        "period": statement_overview.period_in_words(statement),
        "account_count": sum(bool(account["lines"]) for account in statement["accounts"]),
        "obstacles": closability.obstacles,
        "is_first": is_first,
        "refusal": refusal,
    }
    return render(request, "statements/close.html", context, status=409 if refusal else 200)


@admin_page
def mail(request: HttpRequest, caller: Caller, month: str) -> HttpResponse:
    statements.check_month(month)
    try:
        mailing = statement_mail.mailing(month)
    except UserError as error:
        messages.error(request, str(error))
        return redirect("statement", month)
    if request.method == "POST":
        _send(request, caller, month)
        return redirect("statement-mail", month)
    context = {
        "month": month,
        "mailing": mailing,
        "due_count": sum(letter.is_due for letter in mailing.letters),
        "is_set_up": settings.MAIL.is_set_up,
    }
    return render(request, "statements/mail.html", context)


def _send(request: HttpRequest, caller: Caller, month: str) -> None:
    try:
        outcome = statement_mail.send_missing(month, caller.name, MAILING_SECONDS)
    except UserError as error:
        messages.error(request, str(error))
        return
    messages.success(request, f"Sent {counted(len(outcome.sent), 'mail')}.")
    if outcome.failures:
        messages.error(request, f"{counted(len(outcome.failures), 'mail')} failed. The table says why.")
