"""In whatever order things happen, nothing is billed twice or lost."""

from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpustats.billing import adjustments, refunds
from gpustats.ledger.models import Job, Price
from gpustats.lib.errors import UserError
from jobs.models import Account
from tests.support import ledger
from tests.support.statements import APRIL, DAY, JUNE, MARCH, MAY, close, jobs, price, statement

pytestmark = [pytest.mark.both_databases, pytest.mark.slow]

MONTHS = {"2025-03": (MARCH, APRIL), "2025-04": (APRIL, MAY), "2025-05": (MAY, JUNE)}
ACCOUNTS = st.sampled_from(["physics", "vision"])
QOS = st.sampled_from(["", "low"])
JOB_IDS = st.sampled_from("1234")
DAYS = st.sampled_from(["2025-01-01", "2025-03-31", "2025-04-01", "2025-04-02"])
STARTS = st.builds(sum, st.tuples(st.sampled_from([MARCH, APRIL, MAY]), st.integers(-DAY, 2 * DAY)))
SECONDS = st.sampled_from([1, 60, 1800, 3600, 2 * DAY + 7, 35 * DAY])
STEPS = st.one_of(
    st.tuples(st.just("record"), JOB_IDS, STARTS, SECONDS, st.integers(1, 3), ACCOUNTS, QOS),
    st.tuples(st.just("record"), JOB_IDS, STARTS, SECONDS, st.just(1), st.just("physics"), st.just("")),
    st.tuples(st.just("price"), DAYS, QOS, st.sampled_from([None, "0", "0.005", "1.005", "2.5", "3.333333"])),
    st.tuples(st.just("adjust"), ACCOUNTS, st.sampled_from(["-1.25", "7"])),
    st.tuples(st.just("refund"), JOB_IDS),
    st.tuples(st.just("close")),
)


class Site:
    """Takes steps, and keeps its own note of the records, prices and adjustments."""

    def __init__(self):
        self.records = {}
        self.rates = {}
        self.adjusted = Decimal(0)
        self.sent = {}

    def record(self, raw_id, start, seconds, gpus, account, qos):
        self.records[raw_id] = (start, start + seconds, gpus, account, qos)
        ledger.record(
            raw_id, start, start + seconds, tres=f"gres/gpu={gpus}", account=account, qos=qos, submit=MARCH - 2 * DAY
        )

    def price(self, day, qos, rate):
        since = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
        if rate is None:
            self.rates.pop((qos, since), None)
            Price.objects.filter(since=day, qos=qos).delete()
        else:
            self.rates[qos, since] = Fraction(rate)
            price(rate, day, qos=qos)

    def adjust(self, account, amount):
        adjustments.adjust(account, amount, "why", "tester")
        self.adjusted += Decimal(amount)

    def refund(self, raw_id):
        try:
            self.adjusted -= Decimal(refunds.refund(Job.objects.filter(raw_id=raw_id), "why", "tester").total)
        except UserError as error:
            assert "nothing to refund" in str(error)

    def close(self):
        if len(self.sent) < len(MONTHS):
            month = list(MONTHS)[len(self.sent)]
            preview = statement(month), jobs(month, kind="all")
            close(month, force=True)
            self.sent[month] = statement(month), jobs(month, kind="all")
            assert self.sent[month][0] | {"state": "open", "closedAt": None} == preview[0]
            assert self.sent[month][1] == preview[1]

    def cost_today(self):
        """Returns the cents of each closed month and account, worked out from the note alone."""
        seconds = Counter()
        for month in self.sent:
            for start, end, gpus, account, qos in self.records.values():
                start, end = max(start, MONTHS[month][0]), min(end, MONTHS[month][1])
                edges = sorted({start, end, *(since for _, since in self.rates if start < since < end)})
                for since, until in pairwise(edges if start < end else []):
                    if matching := [key for key in self.rates if key[0] in ("", qos) and key[1] <= since]:
                        seconds[month, account, qos, self.rates[max(matching)]] += (until - since) * gpus
        cents = Counter()
        for (month, account, _, rate), total in seconds.items():
            cents[month, account] += int(total * rate * 100 / 3600 + Fraction(1, 2))
        return cents


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, min_size=8, max_size=20))
def test_closed_months_never_change_and_all_come_to_todays_cost(db, steps):
    with transaction.atomic():
        Account.objects.bulk_create(Account(name=name, parent="root", cluster="hpc") for name in ("physics", "vision"))
        site = Site()
        for name, *arguments in [("price", "2025-01-01", "", "2.5"), *steps]:
            getattr(site, name)(*arguments)
        assert {month: (statement(month), jobs(month, kind="all")) for month in site.sent} == site.sent

        # Whatever is still due is on the preview of the next month.
        next_month = [*MONTHS, "2025-06"][len(site.sent)]
        billed, adjusted = Counter(), 0
        for month in [*site.sent, next_month]:
            charges = jobs(month, kind="all")
            for account in statement(month)["accounts"]:
                for line in account["lines"]:
                    amount = Decimal(line["amount"])
                    if line["kind"] == "adjustment":
                        adjusted += amount
                    elif line["month"] in site.sent:
                        billed[line["month"], account["account"]] += amount * 100
                    if line["kind"] != "adjustment" or line["jobs"]:
                        assert sum(Decimal(job["amount"]) for job in charges if job["line"] == line["id"]) == amount
        assert (billed, adjusted) == (site.cost_today(), site.adjusted)
        transaction.set_rollback(True)
