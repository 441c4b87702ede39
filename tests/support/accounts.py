"""A small tree of accounts, and jobs in March 2026."""

from datetime import UTC, date, datetime
from decimal import Decimal

from gpustats.billing import account_sync, budgets
from jobs.associations import Listing
from tests.support import ledger
from tests.support.product import HOUR

PARENTS = {"root": "", "science": "root", "physics": "science", "vision": "science", "arts": "root"}


def plant(**changes):
    parents = {("hpc", account): parent for account, parent in (PARENTS | changes).items()}
    account_sync.store(Listing(parents), "test")


def march(day):
    return int(datetime(2026, 3, day, tzinfo=UTC).timestamp())


def spend(raw_id, account, day, gpu_hours, **fields):
    """Stores a run of one hour, from the start of a day in March."""
    ledger.record(raw_id, march(day), march(day) + HOUR, tres=f"gres/gpu={gpu_hours}", account=account, **fields)


def set_budget(account, limit, unit="gpuHours", first_day=date(2026, 3, 1), last_day=date(2026, 3, 31)):
    budgets.set_budget(account, Decimal(limit), unit, first_day, last_day, "test")
