"""Changes to a closed month's cost, which go on the next statement."""

import pytest

from gpustats.billing import closing, usage
from gpustats.ledger import pruning, reviews
from gpustats.ledger.models import Price, Timeline
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR, expect
from tests.support.statements import (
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
)

pytestmark = [pytest.mark.both_databases, pytest.mark.django_db]


@pytest.fixture
def march():
    """A closed March, in which physics paid 10.00 for job 1 and 5.00 for job 2."""
    price("2.5")
    run(1, MARCH + DAY, 4)
    run(2, MARCH + 2 * DAY, 2)
    close("2025-03")


def test_a_late_record_is_billed_once_and_leads_to_its_job(march):
    assert corrections("2025-04") == []
    run(3, MARCH + 3 * DAY, 1)
    assert corrections("2025-05") == []  # it is not May's turn
    for _ in ("as a preview", "closed"):
        [line] = lines("2025-04", "correction")
        expect(line, month="2025-03", gpuHours=1, rate="2.50", amount="2.50")
        assert amounts("2025-04", line=line["id"]) == [("3", "2.50")]
        if statement("2025-04")["state"] == "open":
            close("2025-04")
    assert corrections("2025-05") == []


def test_a_corrected_account_moves_the_money(march):
    run(2, MARCH + 2 * DAY, 2, account="vision")
    assert corrections("2025-04") == [("physics", "2025-03", "-5.00"), ("vision", "2025-03", "5.00")]
    assert statement("2025-04")["total"] == "0.00"
    assert amounts("2025-04", kind="correction") == [("2", "-5.00"), ("2", "5.00")]


def test_a_new_price_shows_each_job_at_both_rates(march):
    price("2")
    [line] = lines("2025-04", "correction")
    expect(line, gpuHours=0, rate=None, amount="-3.00")
    shown = [(job["displayId"], job["gpuHours"], job["rate"], job["amount"]) for job in jobs("2025-04", kind="all")]
    assert shown == [
        ("1", 4, "2.00", "8.00"),
        ("1", -4, "2.50", "-10.00"),
        ("2", 2, "2.00", "4.00"),
        ("2", -2, "2.50", "-5.00"),
    ]


def test_a_correction_is_corrected_in_turn(march):
    run(1, MARCH + DAY, 6)
    close("2025-04")
    run(1, MARCH + DAY, 5)
    close("2025-05")
    assert corrections("2025-04") == [("physics", "2025-03", "5.00")]
    assert corrections("2025-05") == [("physics", "2025-03", "-2.50")]
    assert amounts("2025-05", kind="correction") == [("1", "-2.50")]


def test_jobs_whose_odd_cents_shift_are_no_part_of_a_correction():
    price("2.5")
    for number in range(1, 4):
        run(number, MARCH + number, 1 / 60)
    close("2025-03")  # 0.125 is 0.13
    run(4, MARCH, 1 / 60)  # 0.1667 is 0.17, and this job takes the odd cent from job 1
    assert amounts("2025-04", kind="correction") == [("4", "0.04")]


def test_a_change_that_costs_nothing_is_no_correction(march):
    run(1, MARCH + DAY, 4, partition="other")
    assert corrections("2025-04") == []


def test_lines_that_now_round_differently_are_corrected_by_a_cent():
    price("0.005")
    run(1, MARCH, 1)
    run(2, MARCH, 1)
    close("2025-03")
    run(2, MARCH, 1, qos="low")
    assert corrections("2025-04") == [("physics", "2025-03", "0.01")]
    assert amounts("2025-04", kind="correction") == [("2", "0.01")]


def test_months_before_the_first_closed_one_are_never_billed(march):
    run(3, FEBRUARY, 10)
    assert statement("2025-04")["total"] == "0.00"


def test_time_that_was_left_out_is_billed_once_it_has_a_price():
    run(1, MARCH, 2)
    close("2025-03", force=True)
    price("3")
    assert corrections("2025-04") == [("physics", "2025-03", "6.00")]


def test_late_time_with_no_price_is_mentioned_once(march):
    Price.objects.update(partition="gpu")
    run(3, MARCH, 2, partition="new")
    close("2025-04")
    run(4, MARCH, 1)
    note = "2.00 GPU-hours of account physics in 2025-03 have no price, and are not billed."
    assert (statement("2025-04")["leftOut"], statement("2025-05")["leftOut"]) == ([note], [])


def test_a_correction_in_another_currency_needs_force(march, settings):
    settings.CURRENCY = "EUR"
    close("2025-04")
    run(3, MARCH, 2)
    with pytest.raises(closing.Incomplete, match="is in USD, and is not converted to EUR"):
        close("2025-05")
    close("2025-05", force=True)
    expect(statement("2025-05"), currency="EUR", total="5.00")


def test_pruning_is_no_credit(settings):
    price("6")
    settings.KEEP_TIMELINE_DAYS = settings.KEEP_CPU_JOB_DAYS = 1
    runs = [Run(raw_id, ledger.gpus(f"n{raw_id}"), MARCH + HOUR, MARCH + 2 * HOUR, 50) for raw_id in "12"]
    ledger.settle(publish(runs), MARCH, MARCH + 3 * HOUR)
    run(1, MARCH + HOUR, 1, nodes="n1", tres="cpu=1")  # a Slurm that records no GPUs
    close("2025-03")
    reviews.catch_up()
    pruning.prune()
    run(3, MARCH, 1)  # so that March is added up again
    assert not Timeline.objects.exists()
    assert statement("2025-03")["total"] == "12.00"
    assert corrections("2025-04") == [("physics", "2025-03", "6.00")]


def test_only_months_that_may_have_changed_are_added_up_again(march, monkeypatch):
    close("2025-04")
    added_up = []
    of_period = usage.of_period
    monkeypatch.setattr(
        usage, "of_period", lambda period, *rest: added_up.append(period.month) or of_period(period, *rest)
    )
    run(3, MAY + 9 * DAY, 1)
    price("4", "2025-05-01")
    assert statement("2025-05")["total"] == statement("2025-05")["total"] == "4.00"
    assert added_up == ["2025-05"]
    run(4, APRIL + 9 * DAY, 1)
    close("2025-05")
    assert added_up == ["2025-05", "2025-05", "2025-04"]
