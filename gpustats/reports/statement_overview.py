"""What the pages and the mail say around a statement's figures."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import QuerySet

from gpustats.access.callers import Caller, scope_of
from gpustats.billing import months
from gpustats.billing.models import Adjustment, Budget, Line, Statement
from gpustats.billing.months import Calendar
from gpustats.ledger.models import Price
from gpustats.reports.statements import AccountShape, LineShape, StatementShape

TITLES_BY_KIND = {
    Line.Kind.USAGE: "Usage",
    Line.Kind.CORRECTION: "Corrections",
    Line.Kind.ADJUSTMENT: "Adjustments",
}


class Group(NamedTuple):
    """An account's lines of one kind."""

    title: str
    lines: list[LineShape]
    total: Decimal


class AccountRow(NamedTuple):
    account: AccountShape
    depth: int  # below the highest account that is shown
    has_children: bool
    groups: list[Group]  # one of each kind, even if it is empty


def has_billing(caller: Caller) -> bool:
    """Returns whether the billing pages have anything for the caller. An admin goes there to begin."""
    if caller.is_admin:
        return True
    is_in_use = Price.objects.exists() or Statement.objects.exists() or Budget.objects.exists()
    return is_in_use and sees_accounts(caller)


def sees_accounts(caller: Caller) -> bool:
    return caller.sees_everything or bool(scope_of(caller).accounts)


def pending_adjustments(caller: Caller, calendar: Calendar) -> QuerySet[Adjustment]:
    """Returns the adjustments that are on no closed statement yet, newest first."""
    scope = scope_of(caller)
    pending = calendar.pending_adjustments().reverse()
    return pending if scope.is_everything else pending.filter(account__in=scope.accounts)


def account_rows(statement: StatementShape) -> list[AccountRow]:
    parents = {account["parent"] for account in statement["accounts"]}
    depths: dict[str | None, int] = {}
    rows = []
    for account in statement["accounts"]:  # each comes before those below it
        name = account["account"]
        depths[name] = depths.get(account["parent"], -1) + 1
        rows.append(AccountRow(account, depths[name], name in parents, list(_groups(account["lines"]))))
    return rows


def _groups(lines: list[LineShape]) -> Iterator[Group]:
    for kind, title in TITLES_BY_KIND.items():
        of_kind = [line for line in lines if line["kind"] == kind]
        yield Group(title, of_kind, sum((Decimal(line["amount"]) for line in of_kind), Decimal(0)))


def month_in_words(month: str) -> str:
    return f"{months.first_day(month):%B %Y}"


def period_in_words(statement: StatementShape) -> str:
    """Returns the first and last day, in the statement's own zone. After a change of zone, it gives times too."""
    zone = ZoneInfo(statement["timeZone"])
    start = datetime.fromisoformat(statement["start"] or "").astimezone(zone)
    end = datetime.fromisoformat(statement["end"] or "").astimezone(zone)
    if start.time() == end.time() == time.min:
        return f"{start:%Y-%m-%d} to {end - timedelta(days=1):%Y-%m-%d} ({zone})"
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} ({zone})"
