"""Charges, credits and refunds that an admin enters."""

from datetime import date

import pytest
from django.core.management import call_command

from gpustats.billing import adjustments, refunds
from gpustats.billing.models import Adjustment, LogEntry
from gpustats.ledger.models import Job, JobAlias
from gpustats.lib import times
from gpustats.lib.errors import UserError
from tests.support import ledger
from tests.support.product import HOUR, expect
from tests.support.statements import APRIL, DAY, FEBRUARY, MARCH, amounts, close, lines, price, run, statement, totals

pytestmark = [pytest.mark.both_databases, pytest.mark.django_db]


@pytest.fixture(autouse=True)
def _priced(db):
    price("2.5")


def refund(job_id, **choice):
    return refunds.refund(refunds.find_job(job_id, **choice), "faulty node", "tester")


def test_an_adjustment_goes_on_the_next_month_to_be_closed_and_no_other():
    run(1, MARCH, 4)
    adjustments.adjust("physics", "-1.5", " good\nwill ", "tester")
    close("2025-03")
    adjustments.adjust("physics", "+20", "storage", "tester")
    assert statement("2025-05")["total"] == statement("2025-02")["total"] == "0.00"
    close("2025-04", "2025-05")
    assert [statement(f"2025-0{month}")["total"] for month in (3, 4, 5)] == ["8.50", "20.00", "0.00"]
    [line] = lines("2025-03", "adjustment")
    expect(line, amount="-1.50", description="good will", gpuHours=None, rate=None)
    assert LogEntry.objects.filter(action="adjustment", detail="physics: -1.50 USD, good will", actor="tester").exists()


@pytest.mark.parametrize(
    "amount", ["NaN", "inf", "1e99", "1e2", "0.001", "1,50", "1,000.00", "1_0", "", "9" * 13, "0", "-0.00"]
)
def test_what_is_no_amount_is_refused(amount):
    run(1, MARCH, 1)
    with pytest.raises(UserError, match=r"not an amount|changes nothing"):
        adjustments.adjust("physics", amount, "why", "tester")
    assert not Adjustment.objects.exists()


@pytest.mark.parametrize("reason", ["", " \n", "\u200b", "x" * 501, "a\0b", "a\udcffb"], ids=ascii)
def test_a_reason_is_needed(reason):
    run(1, MARCH, 1)
    with pytest.raises(UserError, match="The reason"):
        adjustments.adjust("physics", "1", reason, "tester")
    with pytest.raises(UserError, match="The reason"):
        refunds.refund(Job.objects.all(), reason, "tester")


def test_an_unknown_account_is_refused():
    run(1, MARCH, 1)
    with pytest.raises(UserError, match="no account 'Physics'; the nearest is 'physics'"):
        adjustments.adjust("Physics", "1", "why", "tester")


def test_a_refund_covers_every_month_and_account_of_a_job_once():
    run(1, MARCH, 2, state="REQUEUED", account="vision")
    run(1, MARCH + DAY, 30 * 24 + 4)
    close("2025-03")
    assert refund("1").cents_by_account == {"physics": 181_000, "vision": 500}
    assert totals("2025-04") == {"physics": "-1800.00", "vision": "-5.00"}
    close("2025-04")
    assert amounts("2025-04", kind="adjustment") == [("1", "-1800.00"), ("1", "-10.00"), ("1", "-5.00")]
    assert lines("2025-04", "adjustment")[0]["description"] == "faulty node (refund of job 1)"
    with pytest.raises(UserError, match="already refunded"):
        refund("1")


def test_a_refund_is_the_very_cents_that_were_billed():
    for number in range(1, 4):
        run(number, MARCH + number, 1 / 60)
    close("2025-03")
    run(4, MARCH, 1 / 60)  # which takes the odd cent today
    assert (amounts("2025-03")[0], refund("1").total) == (("1", "0.05"), "0.05")


def test_many_jobs_are_refunded_after_their_total_is_seen():
    for number in range(1, 13):
        run(number, MARCH + number, 1 / 60, nodes="bad")
    run(20, MARCH, 2, nodes="bad", account="vision")
    run(21, MARCH, 2, nodes="bad", tres="gres/shard=1")
    ledger.record("22", APRIL, None, "bad", seen_at=APRIL + HOUR)
    run(23, MARCH, 2, nodes="good", account="vision")
    refund("20")
    on_node = Job.objects.filter(nodes=",bad,")
    plan = refunds.plan(on_node)
    assert (plan.total, plan.job_count, plan.already_refunded, plan.running, plan.without_cost) == ("0.50", 12, 1, 1, 1)
    with pytest.raises(UserError, match="have changed"):
        refunds.refund(on_node, "faulty node", "tester", shown_digest=refunds.plan(Job.objects.all()).digest)
    refunds.refund(on_node, "faulty node", "tester", shown_digest=plan.digest)
    assert totals("2025-03") == {"physics": "0.00", "vision": "5.00"}
    with pytest.raises(UserError, match="13 jobs already refunded"):
        refunds.refund(on_node, "faulty node", "tester")


def test_a_refund_stays_when_the_cost_changes_and_the_correction_says_so():
    run(1, MARCH, 4)
    close("2025-03")
    price("2")
    assert "refunded" not in lines("2025-04", "correction")[0]["description"]
    price("2.5")
    refund("1")
    price("2")
    assert [line["amount"] for line in statement("2025-04")["accounts"][0]["lines"]] == ["-2.00", "-10.00"]
    assert "1 of them refunded earlier" in lines("2025-04", "correction")[0]["description"]


def test_a_job_is_not_refunded_again_after_a_merge():
    run(1, MARCH, 1)
    run(1, MARCH + 20 * DAY, 2)
    assert refund("1", start=MARCH + 20 * DAY).total == "5.00"
    run(1, MARCH, 1, state="REQUEUED")
    assert JobAlias.objects.exists()
    with pytest.raises(UserError, match="already refunded"):
        refund("1")


def test_a_job_is_not_refunded_again_after_a_split():
    run(1, MARCH, 1)
    run(1, MARCH + DAY, 2)
    assert refund("1").total == "7.50"
    run(1, MARCH, 1, user="ben")
    assert refunds.plan(Job.objects.all()).already_refunded == 2


def test_an_id_must_mean_one_job():
    run(1, MARCH, 1)
    run(1, MARCH, 2, cluster="edge", nodes="b")
    run(8, MARCH, 4, display_id="7_1")
    run(7, MARCH, 8, display_id="7_2")
    for job_id, cause in {
        "1": "choose one with --cluster",
        "7": "an array",
        "9": "No GPU job",
        "x": "not a job id",
    }.items():
        with pytest.raises(UserError, match=cause):
            refund(job_id)
    assert [refund("1", cluster=cluster).total for cluster in ("hpc", "edge")] == ["2.50", "5.00"]
    assert [refund(job_id).total for job_id in ("7_1", "7_2")] == ["10.00", "20.00"]


def test_a_refund_says_what_no_statement_has_billed():
    run(1, MARCH - HOUR, 3)
    run(2, FEBRUARY, 1)
    close("2025-03")
    plan = refunds.plan(Job.objects.all())
    assert (plan.cents, plan.cents_before_statements) == (1000, 500)


def test_a_refund_keeps_the_currency_that_was_billed(settings):
    run(1, MARCH, 2)
    close("2025-03")
    settings.CURRENCY = "EUR"
    refund("1")
    with pytest.raises(UserError, match="is in USD, and is not converted to EUR"):
        close("2025-04")


def test_the_day_on_which_a_job_started_may_have_25_hours(settings):
    settings.TIME_ZONE = "Europe/Berlin"
    midnight = times.midnight(date(2025, 10, 26))
    run(1, midnight + 24.5 * HOUR, 0.25)
    run(1, midnight + 25 * HOUR, 2, cluster="edge", nodes="b")
    assert refund("1", start=midnight).total == "0.63"


def test_a_credit_with_a_comma_is_told_how_to_be_written():
    with pytest.raises(UserError, match="'-12,50' is not an amount"):
        call_command("adjust", "--account", "physics", "--amount", "-12,50", "--reason", "Outage")


def test_a_refund_that_an_open_months_cost_has_left_behind_is_mentioned():
    run(1, MARCH, 10)
    run(2, MARCH, 4, account="arts")
    refund("1")
    refund("2")
    assert statement("2025-03")["leftOut"] == []
    price("5", since="2025-03-01")
    run(2, MARCH, 4, account="biology")
    close("2025-03")
    assert statement("2025-03")["leftOut"] == [
        "Jobs of account arts (2) were refunded 10.00 for 2025-03, but now cost it 0.00.",
        "Jobs of account physics (1) were refunded 25.00 for 2025-03, but now cost it 50.00.",
    ]


def test_an_odd_cent_that_shifts_after_a_refund_is_not_mentioned():
    run(2, MARCH + HOUR, 1 / 60)
    assert refund("2").total == "0.04"
    run(1, MARCH + 2 * HOUR, 1 / 60)
    run(3, MARCH + 3 * HOUR, 1 / 60)
    assert ("2", "0.05") in amounts("2025-03")
    assert statement("2025-03")["leftOut"] == []
