"""Statements as a caller may see them: closed months from their copies, and open ones as previews."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypedDict

from django.db.models import Sum

from gpustats.access.callers import Caller, scope_of
from gpustats.access.models import Role
from gpustats.accounting.measurements import HOUR
from gpustats.billing import closing, drafts, money, months
from gpustats.billing.drafts import Draft
from gpustats.billing.models import Line, Omission, StatementAccount
from gpustats.billing.months import Calendar
from gpustats.ledger.consistency import one_state
from gpustats.ledger.scope import Scope
from gpustats.lib import times
from gpustats.lib.errors import UserError
from gpustats.reports.errors import Problem
from jobs.accounts import Tree

State = Literal["open", "closed"]
ADMIN = Caller("", Role.ADMIN)  # for commands and mail, which may see every account


class LineShape(TypedDict):
    id: str
    kind: str
    month: str
    gpuHours: float | None
    rate: str | None
    amount: str
    description: str
    cluster: str
    partition: str
    qos: str
    model: str
    jobs: int


class AccountShape(TypedDict):
    account: str
    parent: str | None
    costCentre: str | None
    total: str
    totalWithChildren: str
    lines: list[LineShape]


class Summary(TypedDict):
    month: str
    state: State
    currency: str
    total: str


class StatementShape(Summary):
    start: str | None
    end: str | None
    timeZone: str
    closedAt: str | None
    leftOut: list[str]
    accounts: list[AccountShape]


@dataclass(frozen=True)
class Closability:
    """Whether an open month can be closed now. It covers all accounts, so it is for admins."""

    refusal: str | None  # why not even force closes it
    obstacles: list[str]  # what only force overrides, each with its fix


def summaries(caller: Caller) -> list[Summary]:
    """Returns the months from the first closed one, or else the first job's, to the present one; newest first."""
    scope = scope_of(caller)
    with one_state():
        calendar = Calendar()
        cents: Counter[str] = Counter()
        stored = Line.objects.all() if scope.is_everything else Line.objects.filter(account__in=scope.accounts)
        for month, total in stored.values_list("statement_id").annotate(total=Sum("cents")):
            cents[month] = int(total)
        listed_months = calendar.months()
        for month in listed_months:
            if month not in calendar.closed and (scope.is_everything or scope.accounts):
                cents[month] = sum(line.cents for line in visible_lines(scope, month, calendar))
    return [_summary(month, calendar, cents[month]) for month in reversed(listed_months)]


def statement(caller: Caller, month: str, account: str | None = None) -> StatementShape:
    """Returns a month's statement, or the part of it for one account and those below it.

    Each account comes before those below it.
    """
    check_month(month)
    scope = scope_of(caller)
    with one_state():
        calendar = Calendar()
        lines, accounts, omissions = _contents(month, calendar)
    tree = Tree((row.account, row.parent) for row in accounts)
    branch = None if account is None else tree.branch(account)

    def is_shown(name: str) -> bool:
        return may_see(scope, name) and (branch is None or name in branch)

    lines = [line for line in lines if is_shown(line.account)]
    shown_accounts = [row for row in accounts if is_shown(row.account)]
    period = calendar.period(month)
    closed = calendar.closed.get(month)
    return {
        **_summary(month, calendar, sum(line.cents for line in lines)),
        "start": times.iso(period.start),
        "end": times.iso(period.end),
        "timeZone": period.zone,
        "closedAt": times.iso(closed.closed_at) if closed else None,
        "leftOut": [f"{row.text}." for row in omissions if row.account is None or is_shown(row.account)],
        "accounts": list(_account_shapes(shown_accounts, lines, tree, scope)),
    }


def closability(month: str) -> Closability:
    check_month(month)
    with one_state():
        calendar = Calendar()
        obstacles = []
        if month not in calendar.closed:
            draft = Draft(month, calendar)
            obstacles = closing.reasons([*draft.doubts(), *draft.summary().omissions])
        return Closability(drafts.why_not_closable(month, calendar), obstacles)


def check_month(month: str) -> None:
    try:
        months.parse(month)
    except UserError as error:
        raise Problem(400, str(error)) from None


def may_see(scope: Scope, account: str) -> bool:
    """Returns whether a caller may see an account's money. Having run a job in it is not enough."""
    return scope.is_everything or account in scope.accounts


def visible_lines(scope: Scope, month: str, calendar: Calendar) -> list[Line]:
    return [line for line in _lines(month, calendar) if may_see(scope, line.account)]


def signed_hours(seconds: float) -> float:
    return round(seconds / HOUR, 6) or 0.0  # never -0.0


def _lines(month: str, calendar: Calendar) -> list[Line]:
    if closed := calendar.closed.get(month):
        return list(closed.lines.order_by("id"))
    return [line for line, _ in Draft(month, calendar).summary().lines]


def _contents(month: str, calendar: Calendar) -> tuple[list[Line], list[StatementAccount], list[Omission]]:
    if closed := calendar.closed.get(month):
        return _lines(month, calendar), list(closed.accounts.all()), list(closed.omissions.order_by("id"))
    draft = Draft(month, calendar)
    summary = draft.summary()
    lines = [line for line, _ in summary.lines]
    return lines, drafts.accounts_of(lines), [*draft.doubts(), *summary.omissions]


def _summary(month: str, calendar: Calendar, cents: int) -> Summary:
    return {
        "month": month,
        "state": "closed" if month in calendar.closed else "open",
        "currency": calendar.currency(month),
        "total": money.text(cents),
    }


def _account_shapes(
    accounts: Iterable[StatementAccount], lines: list[Line], tree: Tree, scope: Scope
) -> Iterator[AccountShape]:
    """Yields the accounts that have one of the lines, or are above one that has."""
    lines_by_account = defaultdict(list)
    for line in lines:
        lines_by_account[line.account].append(line)
    cents = {name: sum(line.cents for line in its_lines) for name, its_lines in lines_by_account.items()}
    cents_with_children: Counter[str] = Counter()
    for name, its_cents in cents.items():
        for payer in (name, *tree.ancestors(name)):
            cents_with_children[payer] += its_cents

    for row in sorted(accounts, key=lambda row: [*reversed(tree.ancestors(row.account)), row.account]):
        if row.account in cents_with_children:
            yield {
                "account": row.account,
                "parent": row.parent if row.parent and may_see(scope, row.parent) else None,
                "costCentre": row.cost_centre or None,
                "total": money.text(cents.get(row.account, 0)),
                "totalWithChildren": money.text(cents_with_children[row.account]),
                "lines": [_line_shape(line) for line in lines_by_account[row.account]],
            }


def _line_shape(line: Line) -> LineShape:
    return {
        "id": line.key,
        "kind": line.kind,
        "month": line.month,
        "gpuHours": None if line.seconds is None else signed_hours(line.seconds),
        "rate": line.rate or None,
        "amount": money.text(line.cents),
        "description": line.description,
        "cluster": line.cluster,
        "partition": line.partition,
        "qos": line.qos,
        "model": line.model,
        "jobs": line.charge_count,
    }
