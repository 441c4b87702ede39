"""What a month costs, and that it stays as it was closed."""

import time
from decimal import Decimal

import pytest
from django.contrib import admin

from gpustats.billing import accounts, closing, money, months, names
from gpustats.billing.models import Line, LineCharge, LogEntry, Omission, Statement, StatementAccount
from gpustats.ledger.models import Price, State
from gpustats.lib import times
from gpustats.lib.errors import UserError
from gpustats.reports import statement_jobs, statements
from jobs.models import Account, Cluster
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR, expect
from tests.support.statements import (
    ADMIN,
    APRIL,
    DAY,
    FEBRUARY,
    MARCH,
    MAY,
    amounts,
    close,
    corrections,
    jobs,
    lines,
    price,
    run,
    statement,
    totals,
)  # fmt: skip

pytestmark = [pytest.mark.both_databases, pytest.mark.django_db]


@pytest.mark.parametrize(
    ("seconds", "rate", "cents"),
    [
        (3600, "1.005", 101),  # as a float, 1.005 is under the half
        (3600, "1.004999", 100),
        (sum([3600 / 7] * 7), "2.505", 251),
        (3599.9999999999, "0.005", 1),
        (3599.999, "0.005", 0),
        (3600 * 10**7, "99999999.999999", 99999999999999000),
    ],
)
def test_hours_times_rate_is_rounded_half_up(seconds, rate, cents):
    assert money.cost_in_cents(seconds, Decimal(rate)) == cents


def test_odd_cents_go_to_the_largest_remainders():
    assert money.divide(10, [1, 2, 4]) == [1, 3, 6]
    assert money.divide(-2, [5, 5, 5]) == [0, -1, -1]


def test_a_job_is_cut_at_the_months_end_and_at_a_change_of_price():
    price("2")
    price("3", "2025-03-31")
    run(1, APRIL - 26 * HOUR, 30, tres="gres/gpu=2")
    close("2025-03")
    assert [(line["gpuHours"], line["rate"], line["amount"]) for line in lines("2025-03", "usage")] == [
        (4, "2.00", "8.00"),
        (48, "3.00", "144.00"),
    ]
    assert [(job["start"], job["end"], job["basis"]) for job in jobs("2025-03")] == [
        ("2025-03-30T22:00:00Z", "2025-03-31T00:00:00Z", "allocated"),
        ("2025-03-31T00:00:00Z", "2025-04-01T00:00:00Z", "allocated"),
    ]
    assert totals("2025-04") == {"physics": "24.00"}


def test_each_run_of_a_requeued_job_is_billed_to_its_own_account():
    price("1")
    run(1, MARCH, 2, state="REQUEUED")
    run(1, MARCH + DAY, 3, account="vision")
    assert totals("2025-03") == {"physics": "2.00", "vision": "3.00"}
    assert [job["end"] for job in jobs("2025-03", account="physics")] == ["2025-03-01T02:00:00Z"]


def test_time_that_only_the_exporter_saw_is_billed_to_no_account_until_slurm_names_one():
    price("6")
    ledger.settle(publish([Run("9", ledger.gpus("a"), MARCH + HOUR, MARCH + 2 * HOUR, 50)]), MARCH, MARCH + 3 * HOUR)
    close("2025-03")
    [job] = jobs("2025-03")
    expect(job, account="", basis="measured", amount="6.00")
    run(9, MARCH + HOUR, 1)
    assert corrections("2025-04") == [("", "2025-03", "-6.00"), ("physics", "2025-03", "6.00")]


def test_a_job_that_runs_through_the_close_is_billed_once():
    price("1")
    ledger.record("1", APRIL - 5 * HOUR, None, seen_at=APRIL + HOUR)
    close("2025-03")
    ledger.record("1", APRIL - 5 * HOUR, APRIL + 3 * HOUR)
    assert (totals("2025-03"), totals("2025-04")) == ({"physics": "5.00"}, {"physics": "3.00"})


def test_a_closed_month_is_its_preview_and_keeps_its_copies(settings):
    price("2.5")
    run(1, MARCH + DAY, 4, name="train")
    Account.objects.create(name="physics", parent="science", cluster="hpc")
    accounts.set_details("physics", "CC-1", [], "tester")
    preview, preview_jobs = statement("2025-03"), jobs("2025-03")
    close("2025-03")
    sent = statement("2025-03")
    assert sent | {"state": "open", "closedAt": None} == preview
    expect(sent["accounts"][1], account="physics", parent="science", costCentre="CC-1", total="10.00")

    Price.objects.all().delete()
    Account.objects.update(parent="arts")
    accounts.set_details("physics", "CC-2", [], "tester")
    run(1, MARCH + DAY, 9, account="vision", user="ana", name="other")
    settings.TIME_ZONE, settings.CURRENCY = "Asia/Tokyo", "JPY"
    assert (statement("2025-03"), jobs("2025-03")) == (sent, preview_jobs)
    expect(vars(LogEntry.objects.get(action="statement close")), actor="tester", detail="2025-03: 10.00 USD")


def test_nothing_edits_a_closed_month():
    price("1")
    run(1, MARCH, 1)
    run(2, MARCH, 1, tres="gres/shard=1")
    close("2025-03", force=True)
    for table in (Statement, StatementAccount, Omission, Line, LineCharge):
        row, rows = table.objects.get(), table.objects.all()
        for change in (row.save, row.delete, rows.delete, rows.update, table.objects.create):
            with pytest.raises(UserError, match="never change"):
                change()
        assert not admin.site.is_registered(table)


def test_a_name_can_be_taken_out_and_no_amount_changes():
    price("1")
    run(1, MARCH, 1, name="thesis")
    run(2, MARCH, 2, user="ben", name="scan")
    close("2025-03")
    assert names.replace_user("ana", "person-1") == 1
    shown = [(job["userName"], job["name"], job["amount"]) for job in jobs("2025-03")]
    assert shown == [("person-1", "", "1.00"), ("ben", "scan", "2.00")]
    assert corrections("2025-04") == []


@pytest.mark.parametrize(("zone", "april_hours"), [("America/New_York", 724), ("Asia/Tokyo", 711)])
def test_statements_abut_when_the_zone_changes(settings, zone, april_hours):
    price("1", "2025-03-01")
    run(1, MARCH, (MAY + DAY - MARCH) / HOUR)
    close("2025-03")
    settings.TIME_ZONE = zone
    close("2025-04", "2025-05")
    march, april, may = map(statement, ("2025-03", "2025-04", "2025-05"))
    assert (march["end"], april["end"]) == (april["start"], may["start"])
    assert (march["total"], april["total"]) == ("744.00", f"{april_hours}.00")  # and so no correction
    assert sum(Decimal(month["total"]) for month in (march, april, may)) == 744 + 720 + 24
    assert statement("2025-02")["end"] == march["start"]


def test_a_month_in_which_clocks_change_has_its_real_length(settings):
    settings.TIME_ZONE = "Europe/Berlin"
    price("1")
    run(1, FEBRUARY, 70 * 24)
    assert statement("2025-03")["total"] == "743.00"


def test_months_close_once_and_in_order():
    with pytest.raises(UserError, match="has not ended"):
        close(months.of_moment(time.time() + HOUR), force=True)
    assert (months.closed_from(), months.closed_until()) == (None, None)
    close("2025-03")
    refusals = {"2025-03": "already closed", "2025-02": "next is 2025-04", "2025-05": "next is 2025-04"}
    refusals |= dict.fromkeys(("2025-13", "2025-4", "0000-01", "2025-04\n"), "not a month")
    for month, cause in refusals.items():
        with pytest.raises(UserError, match=cause):
            close(month, force=True)
    assert (months.closed_from(), months.closed_until()) == (MARCH, APRIL)


def test_a_refusal_gives_every_reason_and_force_says_what_was_left_out(settings):
    settings.PROMETHEUS_URL, settings.SLURM_SOURCE = "http://prometheus.invalid", "sacct"
    price("1", partition="gpu")
    run(1, MARCH, 2, partition="new")
    run(2, MARCH, 3, tres="gres/shard=1", account="vision")
    run(3, MARCH, 4, is_runaway=True)
    with pytest.raises(closing.Incomplete) as refusal:
        close("2025-03")
    assert not Statement.objects.exists() and not LineCharge.objects.exists() and not LogEntry.objects.exists()
    assert statements.closability("2025-03").obstacles == refusal.value.reasons

    close("2025-03", force=True)
    assert statement("2025-03")["total"] == "4.00"
    assert statement("2025-03")["leftOut"] == [
        "Prometheus has not been read, so jobs may be missing.",
        "Slurm has not been read, so jobs may be missing.",
        "Runaway jobs of account physics (3) have no believable end. They are billed as recorded.",
        "2.00 GPU-hours of account physics in 2025-03 have no price, and are not billed.",
        "3.00 device-hours of account vision in 2025-03 are of unknown size, and are not billed.",
    ]
    assert len(refusal.value.reasons) == 5


def test_a_site_with_no_prices_is_not_billed_as_free():
    run(1, MARCH, 2)
    with pytest.raises(closing.Incomplete, match="no price"):
        close("2025-03")


def test_sources_that_are_read_to_the_end_are_in_nobodys_way(settings):
    settings.PROMETHEUS_URL, settings.SLURM_SOURCE = "http://prometheus.invalid", "sacct"
    Cluster.objects.create(name="hpc", synced_until=MAY)
    State.objects.update_or_create(pk=1, defaults={"cursor": APRIL, "horizon": APRIL})
    close("2025-03")
    with pytest.raises(closing.Incomplete, match="Prometheus has been read only until 2025-04-01T00:00:00Z"):
        close("2025-04")
    settings.PROMETHEUS_URL, settings.SLURM_CLUSTERS = "", ["hpc", "edge"]
    with pytest.raises(closing.Incomplete, match="Slurm has not been read"):
        close("2025-04")


@pytest.mark.parametrize("is_closed", [False, True])
def test_pages_of_jobs_run_across_lines(is_closed):
    price("2.5")
    for number in range(7):
        run(number + 1, MARCH + number, 1 / 60, account="ab"[number // 3 % 2])
    if is_closed:
        close("2025-03")
    pages = [statement_jobs.page(ADMIN, "2025-03", statement_jobs.Choice(), offset, 3) for offset in (0, 3, 6, 9)]
    assert [job for page in pages for job in page.results] == jobs("2025-03")
    assert pages[0].total_count == 7
    assert amounts("2025-03", account="b") == [("4", "0.05"), ("5", "0.04"), ("6", "0.04")]  # 0.125, rounded up


def test_the_list_runs_from_the_first_job_and_then_from_the_first_closed_month(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: APRIL + times.DAY)
    assert statements.summaries(ADMIN) == []
    price("1")
    run(1, MARCH - HOUR, 3)

    def listed():
        return [(row["month"], row["state"], row["total"]) for row in statements.summaries(ADMIN)]

    assert listed() == [("2025-04", "open", "0.00"), ("2025-03", "open", "2.00"), ("2025-02", "open", "1.00")]
    close("2025-03")
    assert listed() == [("2025-04", "open", "0.00"), ("2025-03", "closed", "2.00")]


def test_records_imported_before_the_months_end_are_mentioned_and_hold_nothing_up():
    price("2.5")
    ledger.record("1", APRIL - DAY, None, seen_at=APRIL - HOUR)
    ledger.record("2", APRIL - DAY, None, seen_at=APRIL + HOUR)
    close("2025-03")
    assert statement("2025-03")["leftOut"] == [
        "Jobs of account physics (1) were still running in records from before the month's end, "
        "so some of their time may be missing."
    ]
    with pytest.raises(UserError, match="before the first closed one are never billed"):
        close("2025-02")
