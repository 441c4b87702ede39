"""Wasted cost never exceeds cost, and lines still add up."""

from datetime import date

import pytest

from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Price
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage import rollups, totals
from gpustats.ledger.usage.grouping import KEYS
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, job, record, settle
from tests.support.product import HOUR, expect

MIDNIGHT = 1_772_323_200  # 2026-03-01
START = MIDNIGHT - HOUR
END = MIDNIGHT + HOUR


def shard_alone_on_its_card():
    settle(publish([Run("1", gpus("a"), START, END, 20)]), START, END + HOUR)
    record("1", START, END, "a", "gres/shard=2")
    return 2, 2 * 0.8


def suspended_for_most_of_its_time():
    settle(publish([Run("1", gpus("a"), START, END, lambda gpu, t: 100 * (t < 1800))]), START, END + HOUR)
    record("1", START, END, "a", suspended_seconds=5400)
    return 2, 2 * 0.75


def labelled_on_extra_slices():
    slices = [gpus("a", mig=("1g.10gb", instance))[0] for instance in (7, 8, 9)]
    runs = [Run("1", slices[:1], START, END, 0), Run("1", slices[1:], MIDNIGHT, END, 0)]
    settle(publish(runs), START, END + HOUR)
    record("1", START, END, "a", "gres/gpu:1g.10gb=1")
    return 8 / 7, 8 / 7


def idle_on_uneven_nodes():
    settle(publish([Run("1", gpus("a", 3) + gpus("b"), START, END, 10)]), START, END + HOUR)
    record("1", START, END, "a,b", "gres/gpu=4")
    return 32, 32 * 0.9


def idle_and_measured_past_its_end():
    settle(publish([Run("1", gpus("a"), START, END + 45, 0)]), START, END + HOUR)
    record("1", START, END, "a")
    return 8, 8


@pytest.mark.parametrize("is_rolled_up", [False, True])
@pytest.mark.parametrize(
    "store",
    [
        shard_alone_on_its_card,
        suspended_for_most_of_its_time,
        labelled_on_extra_slices,
        idle_on_uneven_nodes,
        idle_and_measured_past_its_end,
    ],
)
def test_waste_is_a_part_of_the_cost_under_every_grouping(settings, monkeypatch, store, is_rolled_up):
    settings.GRES_FRACTIONS = {"shard": 0.125}
    Price.objects.create(per_gpu_hour=4, since=date(2020, 1, 1))
    cost, wasted_cost = store()
    if is_rolled_up:
        monkeypatch.setattr("time.time", lambda: MIDNIGHT + 72 * HOUR)
        rollups.catch_up()
        assert rollups.within(0, MIDNIGHT + 72 * HOUR)
    whole = job("1")
    expect(whole, cost=(cost, 1e-5), wastedCost=(wasted_cost, cost / 100))

    for by in KEYS:
        lines = [line.amounts for line in totals.usage(EVERYTHING, JobFilter(), by).values()]
        assert all(line.wasted_cost <= line.cost + 1e-9 for line in lines), by
        assert sum(line.known_wasted_cost for line in lines) == pytest.approx(whole["wastedCost"], abs=1e-5), by


def test_a_range_with_only_a_jobs_last_reading_wastes_nothing():
    Price.objects.create(per_gpu_hour=4, since=date(2020, 1, 1))
    settle(publish([Run("1", gpus("a"), START, MIDNIGHT + 30, 50)]), START, END)
    record("1", START, MIDNIGHT, "a")
    amounts = totals.usage(EVERYTHING, JobFilter(start=MIDNIGHT), "user")["ana"].amounts
    assert amounts.gpu > 0 and amounts.known_wasted_cost == amounts.known_cost == 0
