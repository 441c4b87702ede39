"""How much of each budget is used, and when it will run out."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal

from django.conf import settings

from gpustats.accounting import figures
from gpustats.accounting.measurements import HOUR
from gpustats.billing.models import Adjustment, Budget
from gpustats.ledger.consistency import one_state
from gpustats.ledger.usage.account_days import Billed, add_up, billed_by_day
from gpustats.lib import times
from jobs.accounts import Tree

FORECAST_DAYS = 30  # the pace of these last days is taken to go on
WARNING_PERCENTS = (80, 100)
ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Standing:
    """A budget's figures. Those of use are in its unit, and None for money if none of its time has a price."""

    budget: Budget
    used: Decimal | None
    forecast: Decimal | None  # the use by the end of its last day; None too before its first
    runs_out_on: date | None  # in the past if it has; None if it lasts
    unpriced_hours: float  # billed time that a budget of money lacks
    unsized_hours: float  # device-hours that are in no budget, as nobody knows how much of a card they were

    @property
    def used_pct(self) -> float | None:
        return None if self.used is None else round(float(100 * self.used / self.budget.limit), 6)

    @property
    def reached_pct(self) -> int:
        """The highest of WARNING_PERCENTS that the use has reached, or 0."""
        reached = [percent for percent in WARNING_PERCENTS if 100 * (self.used or 0) >= percent * self.budget.limit]
        return max(reached, default=0)


@one_state()
def standings(budgets: Iterable[Budget], tree: Tree) -> list[Standing]:
    """Returns the standing of each budget. The ledger is read once, however many there are."""
    budgets = list(budgets)
    if not budgets:
        return []
    now = time.time()
    branches = {account: tree.branch(account) for account in {budget.account for budget in budgets}}
    covered = set[str]().union(*branches.values())
    start = times.midnight(min(budget.first_day for budget in budgets))
    end = times.midnight(max(budget.last_day for budget in budgets) + ONE_DAY)
    days_by_account = billed_by_day(covered, start, min(end, now))
    days_by_branch = {account: _merged(days_by_account, branch) for account, branch in branches.items()}
    adjusted = _adjustments_by_branch(start, end, tree)
    return [_standing(budget, days_by_branch[budget.account], adjusted[budget.account], now) for budget in budgets]


def _adjustments_by_branch(start: float, end: float, tree: Tree) -> dict[str, dict[date, float]]:
    """Returns what was charged or credited by hand to each account and those below it, by the day it was entered."""
    amounts: dict[str, dict[date, float]] = defaultdict(lambda: defaultdict(float))
    adjustments = Adjustment.objects.filter(time__gte=start, time__lt=end, currency=settings.CURRENCY)
    for account, moment, cents in adjustments.values_list("account", "time", "cents"):
        for name in (account, *tree.ancestors(account)):
            amounts[name][times.day_of(moment)] += cents / 100
    return amounts


def _merged(days_by_account: dict[str, dict[date, Billed]], accounts: set[str]) -> dict[date, Billed]:
    """Returns the accounts' days added together."""
    parts: dict[date, list[Billed]] = defaultdict(list)
    for account in accounts:
        for day, sums in days_by_account.get(account, {}).items():
            parts[day].append(sums)
    return {day: add_up(parts[day]) for day in parts}


def _standing(budget: Budget, branch_days: dict[date, Billed], adjusted: dict[date, float], now: float) -> Standing:
    days = {day: sums for day, sums in branch_days.items() if budget.first_day <= day <= budget.last_day}
    total = add_up(days.values())
    unsized_hours = figures.hours(total.unsized)
    is_money = budget.unit == Budget.Unit.MONEY
    if is_money and total.billed and not total.priced:
        return Standing(budget, None, None, None, figures.hours(total.billed), unsized_hours)

    use_by_day = {day: sums.cost if is_money else sums.billed / HOUR for day, sums in days.items()}
    per_second = _pace(budget, use_by_day, now)  # before adjustments, which do not recur
    for day, amount in adjusted.items():
        if is_money and budget.first_day <= day <= budget.last_day:
            use_by_day[day] = use_by_day.get(day, 0) + amount
    used = sum(use_by_day[day] for day in sorted(use_by_day))
    seconds_left = max(times.midnight(budget.last_day + ONE_DAY) - now, 0)
    forecast = None if per_second is None else used + per_second * seconds_left
    runs_out_on = _day_spent(budget, use_by_day)
    if runs_out_on is None and per_second and forecast and forecast > budget.limit:
        runs_out_on = times.day_of(now + (float(budget.limit) - used) / per_second)
    return Standing(
        budget=budget,
        used=_rounded(used, budget),
        forecast=None if forecast is None else _rounded(forecast, budget),
        runs_out_on=runs_out_on,
        unpriced_hours=figures.hours(total.unpriced) if is_money else 0.0,
        unsized_hours=unsized_hours,
    )


def _pace(budget: Budget, use_by_day: dict[date, float], now: float) -> float | None:
    """Returns the recent use per second, or None if the budget has not begun."""
    since = max(budget.first_day, times.day_of(now) - timedelta(days=FORECAST_DAYS))
    seconds = now - times.midnight(since)
    if seconds <= 0:
        return None
    return sum(use for day, use in use_by_day.items() if day >= since) / seconds


def _day_spent(budget: Budget, use_by_day: dict[date, float]) -> date | None:
    """Returns the day since which the use has been at the limit or over it, if it is."""
    used = 0.0
    spent_on = None
    for day in sorted(use_by_day):
        used += use_by_day[day]
        if _rounded(used, budget) < budget.limit:
            spent_on = None  # a credit may have brought it back under
        elif spent_on is None:
            spent_on = day
    return spent_on


def _rounded(value: float, budget: Budget) -> Decimal:
    """Returns hours to six decimals, and money in cents."""
    exact = Decimal(f"{value:.6f}")
    if budget.unit == Budget.Unit.GPU_HOURS:
        return exact
    return (exact * 100).to_integral_value(ROUND_HALF_UP) / 100 + 0  # adding 0 drops the sign of -0
