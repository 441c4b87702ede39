"""Slurm's clock and Prometheus's differ by minutes."""

from datetime import date

import pytest

from gpustats.ledger.models import Price
from tests.support.cluster import Run, publish
from tests.support.ledger import append, gpus, hours, job, jobs, record, settle
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T


@pytest.fixture(autouse=True)
def _price(_database):
    Price.objects.create(per_gpu_hour=30, since=date(2020, 1, 1))


def sampled(*stretches):
    return publish([Run("1", gpus("a"), start, end, 80, all_metrics=False) for start, end in stretches])


@pytest.mark.parametrize("skew", [-900, -300, -90, 90, 300, 900])
@pytest.mark.parametrize("length", [120, HOUR])
@pytest.mark.parametrize("arrival", ["backfill", "capture"])
def test_job_is_billed_once_and_keeps_its_samples(skew, length, arrival):
    start = T + 60  # so that early samples fall in the hour before
    series = sampled((start + skew, start + skew + length))
    record("1", start, start + length)
    if arrival == "backfill":
        settle(series, T - HOUR, T + 2 * HOUR)
    else:
        append(series, T - HOUR, T - 600)
        for moment in range(T - 600, T + length + 1800, 600):
            append(series, moment, moment + 600)
    expect(job("1"), userName="ana", cost=(30 * length / HOUR, 1e-5), gpuHours=hours(length / HOUR))


@pytest.mark.parametrize("skew", [-300, 300])
def test_requeued_job_that_never_ran_again_is_billed_once(skew):
    settle(sampled((T + skew, T + HOUR + skew)), T - HOUR, T + 2 * HOUR)
    record("1", T, T + HOUR, state="REQUEUED")
    expect(job("1"), cost=30, isComplete=True)


def test_late_exporter_and_stale_mapping_are_not_taken_for_a_clock():
    settle(sampled((T + 300, T + 2 * HOUR)), T, T + 3 * HOUR)
    record("1", T, T + HOUR)
    expect(job("1"), gpuHours=hours(3300 / HOUR))


def test_samples_an_hour_away_are_another_job():
    settle(sampled((T + HOUR, T + HOUR + 120)), T, T + 2 * HOUR)
    record("1", T, T + 120)
    assert [listed["userName"] for listed in jobs()] == ["ana", ""]
