"""Bills months of 2025 inside the test's own process."""

from datetime import UTC, date, datetime

from gpustats.access.callers import Caller
from gpustats.billing import closing
from gpustats.ledger.models import Price
from gpustats.reports import statement_jobs, statements
from tests.support import ledger
from tests.support.product import HOUR

DAY = 24 * HOUR
FEBRUARY, MARCH, APRIL, MAY, JUNE = (int(datetime(2025, month, 1, tzinfo=UTC).timestamp()) for month in range(2, 7))
ADMIN = Caller("root", "admin")


def price(rate, since="2025-01-01", **fields):
    subject = {"model": "", "partition": "", "qos": "", "cluster": ""} | fields
    Price.objects.update_or_create(since=date.fromisoformat(since), **subject, defaults={"per_gpu_hour": rate})


def run(raw_id, start, hours, **fields):
    """Stores a finished run, by default of one GPU for ana in physics."""
    ledger.record(str(raw_id), start, start + round(hours * HOUR), **fields)


def close(*months, force=False):
    for month in months:
        closing.close(month, "tester", force)


def statement(month, caller=ADMIN, account=None):
    return statements.statement(caller, month, account)


def totals(month, field="total", caller=ADMIN):
    return {account["account"]: account[field] for account in statement(month, caller)["accounts"]}


def lines(month, kind):
    """Returns the lines of one kind, each with its account."""
    accounts = statement(month)["accounts"]
    return [line | {"account": row["account"]} for row in accounts for line in row["lines"] if line["kind"] == kind]


def corrections(month):
    return [(line["account"], line["month"], line["amount"]) for line in lines(month, "correction")]


def jobs(month, caller=ADMIN, **choice):
    return list(statement_jobs.all_jobs(caller, month, statement_jobs.Choice(**choice)))


def amounts(month, **choice):
    return [(job["displayId"], job["amount"]) for job in jobs(month, **choice)]
