"""The tree of accounts, and one account with its budgets."""

import time
from collections import defaultdict
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpustats.access import leaders
from gpustats.access.callers import Caller
from gpustats.billing import account_sync, budget_mail, budgets
from gpustats.billing.accounts import cost_centres, details_of, set_details
from gpustats.billing.models import Budget
from gpustats.lib import times
from gpustats.lib.errors import UserError
from gpustats.reports import accounts as report
from gpustats.reports import budgets as budget_report
from gpustats.reports import params
from gpustats.reports.accounts import AccountRow
from gpustats.reports.errors import Problem
from gpustats.web.account_forms import DetailsForm, ImportForm
from gpustats.web.pages import history_page
from jobs import accounts, associations

ROWS_PER_PAGE = 200


@history_page
def account_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = ImportForm()
    if request.method == "POST":
        _require_admin(caller)
        form = ImportForm(request.POST, request.FILES)
        if form.is_valid() and _import(request, caller, form):
            return redirect("accounts")

    tree = accounts.load()
    search = request.GET.get("search", "").strip()
    rows = report.this_month(report.led_by(caller), tree)
    rows = [row for row in rows if search.lower() in row.name.lower()]
    context = {
        "form": form,
        "search": search,
        "has_tree": bool(tree.names),
        "query": " ".join(associations.TREE_QUERY),
        **_table(request, caller, rows, tree),
    }
    return render(request, "accounts.html", context, status=400 if form.errors else 200)


def _import(request: HttpRequest, caller: Caller, form: ImportForm) -> bool:
    """Stores the file, or puts on the form why it could not. Returns whether it was stored."""
    try:
        sentences = account_sync.import_listing(form.cleaned_data["file"], caller.name, form.cleaned_data["cluster"])
    except UserError as error:
        form.add_error("file", str(error))
        return False
    messages.success(request, " ".join(sentences))
    return True


def _table(request: HttpRequest, caller: Caller, rows: list[AccountRow], tree: accounts.Tree) -> dict[str, Any]:
    """Returns what parts/account_table.html shows: a page of the rows, with the budgets that apply today."""
    page = Paginator(rows, ROWS_PER_PAGE).get_page(request.GET.get("page"))
    today = times.day_of(time.time())
    current = Budget.objects.filter(account__in=[row.name for row in page], first_day__lte=today, last_day__gte=today)
    standings = defaultdict(list)
    for standing in budget_report.visible(caller, current.order_by(*budget_report.IN_ORDER), tree):
        standings[standing.budget.account].append(standing)
    centres = cost_centres()
    dropped = accounts.dropped()
    lines = [
        {
            "row": row,
            "indents": range(row.depth),
            "standings": standings[row.name],
            "cost_centre": centres.get(row.name, ""),
            "is_dropped": row.name in dropped,
        }
        for row in page
    ]
    return {"page": page, "lines": lines, "month": report.month_start()}


@history_page
def account_page(request: HttpRequest, caller: Caller, account: str) -> HttpResponse:
    tree = accounts.load()
    led = report.led_by(caller)
    report.require_visible(account, led, tree)
    details = details_of(account)
    details_form = DetailsForm(initial={"cost_centre": details.cost_centre, "contacts": ", ".join(details.contacts)})
    budget_form = budgets.BudgetForm()
    if request.method == "POST":
        _require_admin(caller)
        match request.POST.get("action"):
            case "details":
                details_form = DetailsForm(request.POST)
                if details_form.is_valid():
                    set_details(account, **details_form.cleaned_data, actor=caller.name)
                    return _done(request, account, "Saved the cost centre and contacts.")
            case "set-budget":
                budget_form = budgets.BudgetForm(request.POST)
                if budget_form.is_valid():
                    summary = budgets.set_budget(account, **budget_form.cleaned_data, actor=caller.name)
                    return _done(request, account, f"Set the budget of {summary}.")
            case "delete-budget":
                return _delete_budget(request, caller, account, tree)
            case _:
                raise Problem(400, "The form did not say what to do. Reload the page, and try again.")

    context = {
        "details": details,
        "details_form": details_form,
        "budget_form": budget_form,
        **_account_facts(request, caller, account, led, tree),
    }
    return render(request, "account.html", context, status=400 if details_form.errors or budget_form.errors else 200)


def _account_facts(
    request: HttpRequest, caller: Caller, account: str, led: set[str] | None, tree: accounts.Tree
) -> dict[str, Any]:
    rows = report.this_month(led, tree, top=account)
    names = sorted(row.name for row in rows)
    its_budgets = Budget.objects.filter(account=account).order_by("-last_day", "first_day", "unit")
    facts = {
        "account": account,
        "above": [name for name in reversed(tree.ancestors(account)) if led is None or name in led],
        "use": rows[0].with_below,
        "usage_accounts": names if len(names) <= params.MOST_VALUES else [],
        "closed_months": report.closed_months(account, names),
        "standings": budget_report.visible(caller, its_budgets, tree),
        "sees_whole_branch": len(rows) == len(tree.branch(account)),
        "is_dropped": account in accounts.dropped(),
        "has_mail": settings.MAIL.is_set_up,
        "today": times.day_of(time.time()),
        "month": report.month_start(),
    }
    if len(rows) > 1:
        facts |= _table(request, caller, rows, tree)
    if caller.is_admin:
        facts["leaders"] = leaders.leaders_of(account, tree)
        facts["warned"] = [reader.address for reader in budget_mail.readers(account, tree)]
    if caller.sees_everything:
        facts["parent_by_cluster"] = accounts.disputed().get(account)
    return facts


def _delete_budget(request: HttpRequest, caller: Caller, account: str, tree: accounts.Tree) -> HttpResponse:
    for budget in Budget.objects.filter(account=account):
        if str(budget.id) == request.POST.get("id"):
            budgets.delete_budget(budget, caller.name)
            messages.success(request, f"Deleted the budget of {budgets.describe(budget)}.")
    # A misspelled account is known only by its budget.
    return redirect("account", account) if report.is_known(account, tree) else redirect("accounts")


def _done(request: HttpRequest, account: str, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect("account", account)


def _require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise Problem(403, "Only admins may change accounts and budgets.")
