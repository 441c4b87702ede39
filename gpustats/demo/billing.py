"""The demo's prices, departments and past months. This runs inside the demo's service, on its database."""

import time
from datetime import date, timedelta
from decimal import Decimal

from django.db import transaction
from django.db.models import Min

from gpustats.billing import account_sync, accounts, adjustments, budgets, closing, months, price_changes
from gpustats.billing.models import Budget, Statement
from gpustats.demo import archive
from gpustats.demo.accounts import LEADER, LED_ACCOUNT
from gpustats.demo.hardware import CLUSTER
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import Hour, Price
from gpustats.lib import times
from gpustats.reports import statements
from jobs import accounts as account_tree
from jobs.associations import Listing
from jobs.record import Record

ACTOR = "demo"
RATES_BY_MODEL = {"": "0.60", "A100": "1.50", "H100": "2.90"}
DEPARTMENTS = {"computing": ("nlp", "vision", "robotics"), "science": ("genomics", "climate", "chemistry")}
CONTACTS = {LED_ACCOUNT: [f"{LEADER}@example.org"], "nlp": ["user01@example.org"], "science": ["finance@example.org"]}
BUDGET_USED = Decimal("0.9")


def set_up() -> None:
    """Adds three whole months before this one. It closes two, and leaves the third for the visitor to close."""
    if Statement.objects.exists():  # an earlier run did it, and the visitor may have changed things since
        return
    today = times.day_of(time.time())
    first = _month_before(today, 3)
    second = months.after(first)
    with transaction.atomic():
        _set_prices()
        _add_accounts()
        start = int(times.midnight(months.first_day(first)))
        records = list(archive.records(start, until=Hour.objects.aggregate(first=Min("start"))["first"]))
        late_records = {month: _take_one(records, month) for month in (first, second)}
        slurm.load(records)
        closing.close(first, ACTOR)
        slurm.load([late_records[first]])
        adjustments.adjust(LED_ACCOUNT, "-120.00", "Credit for the storage outage", ACTOR)
        closing.close(second, ACTOR)
        slurm.load([late_records[second]])
        _set_budget(second, last_day=today + timedelta(days=30))


def _month_before(today: date, count: int) -> str:
    year, month_index = divmod(today.year * 12 + today.month - 1 - count, 12)
    return f"{year}-{month_index + 1:02}"


def _set_prices() -> None:
    for model, rate in RATES_BY_MODEL.items():
        price_changes.set_price(Price(per_gpu_hour=Decimal(rate), model=model, since=date(2020, 1, 1)), ACTOR)


def _add_accounts() -> None:
    listing = Listing()
    for department_number, (department, members) in enumerate(DEPARTMENTS.items(), 1):
        listing.add(CLUSTER, department, account_tree.ROOT)
        for member in members:
            listing.add(CLUSTER, member, department)
        for number, account in enumerate((department, *members)):
            accounts.set_details(account, f"CC-4{department_number}{number}0", CONTACTS.get(account, []), ACTOR)
    account_sync.store(listing, ACTOR)


def _take_one(records: list[Record], month: str) -> Record:
    """Removes a job from the middle of a month, so that it can arrive late."""
    middle = times.midnight(months.first_day(month).replace(day=10))
    late = next(record for record in records if record.account == LED_ACCOUNT and record.submit > middle)
    records.remove(late)
    return late


def _set_budget(first_month: str, last_day: date) -> None:
    """Sets a budget of which most has been used."""
    used = Decimal(0)
    for month in months.Calendar().months():
        if month >= first_month:
            used += Decimal(statements.statement(statements.ADMIN, month, LED_ACCOUNT)["total"])
    limit = Decimal(int(round(used / BUDGET_USED, -2)))
    budgets.set_budget(LED_ACCOUNT, limit, Budget.Unit.MONEY, months.first_day(first_month), last_day, ACTOR)
