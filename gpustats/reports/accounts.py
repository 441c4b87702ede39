"""The accounts that a caller may see, as a tree with what each is billed."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import date

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.billing.models import AccountDetails, Budget, Line, StatementAccount
from gpustats.ledger.models import Job
from gpustats.ledger.usage.account_days import Billed, add_up, billed_by_day
from gpustats.lib import times
from gpustats.reports.errors import Problem
from jobs.accounts import Tree
from jobs.models import Run


@dataclass(frozen=True)
class Use:
    """What is billed, as far as it is known."""

    gpu_hours: float
    cost: float | None
    unpriced_hours: float

    @classmethod
    def of(cls, sums: Billed) -> "Use":
        return cls(figures.hours(sums.billed), sums.cost if sums.priced else None, figures.hours(sums.unpriced))


@dataclass(frozen=True)
class AccountRow:
    name: str
    depth: int
    alone: Use
    with_below: Use  # of those that the caller may see


def month_start() -> date:
    return times.day_of(time.time()).replace(day=1)


def led_by(caller: Caller) -> set[str] | None:
    """Returns the accounts that the caller may see, or None for all."""
    scope = scope_of(caller)
    return None if scope.is_everything else set(scope.accounts)


def require_visible(account: str, led: set[str] | None, tree: Tree) -> None:
    """Refuses an account that is another's in the same words as one that does not exist."""
    if not (is_known(account, tree) if led is None else account in led):
        raise Problem(404, "There is no such account, or you do not lead it.")


def is_known(account: str, tree: Tree) -> bool:
    if not account or not account.isprintable():
        return False
    return account in tree.names or account in _with_settings() or Run.objects.filter(account=account).exists()


def _with_settings() -> set[str]:
    """Returns the accounts that have a budget or details, which Slurm need not know."""
    with_budgets = Budget.objects.values_list("account", flat=True)
    return {*with_budgets, *AccountDetails.objects.values_list("account", flat=True)}


def _with_jobs() -> set[str]:
    """Returns the accounts of all jobs. One that is idle this month still needs contacts for last month's bill."""
    return set(Job.objects.values_list("account", flat=True).distinct())


def closed_months(account: str, visible_branch: list[str]) -> list[str]:
    """Returns the closed months whose statement has something for the account that the caller may see, newest first."""
    with_lines = Line.objects.filter(account__in=visible_branch).values("statement_id")
    listed = StatementAccount.objects.filter(account=account, statement_id__in=with_lines)
    return list(listed.order_by("-statement_id").values_list("statement_id", flat=True))


def this_month(led: set[str] | None, tree: Tree, top: str | None = None) -> list[AccountRow]:
    """Returns the visible accounts, or those of one branch, with each followed by the ones below it."""
    wanted = led
    if top is not None:
        wanted = tree.branch(top) if led is None else tree.branch(top) & led
    days_by_account = billed_by_day(wanted, times.midnight(month_start()), time.time())
    alone = {account: add_up(days.values()) for account, days in days_by_account.items()}
    names = (tree.names | alone.keys() | _with_settings() | _with_jobs()) - {""} if wanted is None else wanted

    paths = {}
    sums_below = defaultdict(list)
    for name in names:
        paths[name] = [*(above for above in reversed(tree.ancestors(name)) if above in names), name]
        if name in alone:
            for above in paths[name]:
                sums_below[above].append(alone[name])
    return [
        AccountRow(name, len(paths[name]) - 1, Use.of(alone.get(name, Billed())), Use.of(add_up(sums_below[name])))
        for name in sorted(names, key=paths.__getitem__)
    ]
