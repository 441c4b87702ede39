"""Budgets as callers get them."""

import hashlib
import time
from collections.abc import Iterable
from decimal import Decimal
from typing import TypedDict

from django.conf import settings
from django.core.cache import cache

from gpustats.access.callers import Caller, scope_of
from gpustats.billing import budget_use
from gpustats.billing.budget_use import Standing
from gpustats.billing.models import Budget
from gpustats.reports.metrics import MAX_CACHE_SECONDS
from jobs import accounts

IN_ORDER = ("account", "first_day", "last_day", "unit")
Quantity = float | str  # hours are a number, and money is text


class BudgetRow(TypedDict):
    account: str
    unit: str
    limit: Quantity
    used: Quantity | None
    usedPct: float | None
    runsOutOn: str | None
    firstDay: str
    lastDay: str
    forecast: Quantity | None
    unpricedGpuHours: float
    unsizedDeviceHours: float
    id: int


class Budgets(TypedDict):
    results: list[BudgetRow]


def visible(caller: Caller, budgets: Iterable[Budget], tree: accounts.Tree) -> list[Standing]:
    """Returns the standings of those budgets of which the caller may see every account."""
    scope = scope_of(caller)
    if not scope.is_everything:
        led = set(scope.accounts)
        budgets = [budget for budget in budgets if budget.account in led and tree.below(budget.account) <= led]
    return budget_use.standings(budgets, tree)


def budgets_shape(caller: Caller, account: str | None) -> Budgets:
    budgets = Budget.objects.order_by(*IN_ORDER)
    if account:
        budgets = budgets.filter(account=account)
    return {"results": [_row(standing) for standing in visible(caller, budgets, accounts.load())]}


def for_monitoring() -> list[Standing]:
    """Returns every budget's standing, cached a hundred times as long as it took, or until a budget changes."""
    budgets = Budget.objects.order_by(*IN_ORDER)
    rows = list(budgets.values_list())
    if not rows:
        return []
    key = hashlib.sha256(f"budgets {settings.SECRET_KEY} {rows}".encode()).hexdigest()  # sites may share a Redis
    standings: list[Standing] | None = cache.get(key)
    if standings is None:
        began = time.monotonic()
        standings = budget_use.standings(budgets, accounts.load())
        cache.set(key, standings, min(100 * (time.monotonic() - began), MAX_CACHE_SECONDS))
    return standings


def unit_of(budget: Budget) -> str:
    return settings.CURRENCY if budget.unit == Budget.Unit.MONEY else budget.unit


def _row(standing: Standing) -> BudgetRow:
    budget = standing.budget
    return {
        "account": budget.account,
        "unit": unit_of(budget),
        "limit": _quantity(budget.limit, budget),
        "used": None if standing.used is None else _quantity(standing.used, budget),
        "usedPct": standing.used_pct,
        "runsOutOn": standing.runs_out_on.isoformat() if standing.runs_out_on else None,
        "firstDay": budget.first_day.isoformat(),
        "lastDay": budget.last_day.isoformat(),
        "forecast": None if standing.forecast is None else _quantity(standing.forecast, budget),
        "unpricedGpuHours": standing.unpriced_hours,
        "unsizedDeviceHours": standing.unsized_hours,
        "id": budget.id,
    }


def _quantity(value: Decimal, budget: Budget) -> Quantity:
    return f"{value:.2f}" if budget.unit == Budget.Unit.MONEY else float(value)
