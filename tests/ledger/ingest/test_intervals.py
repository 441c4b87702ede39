"""A change of scrape interval loses no time, and an outage is still unmeasured."""

import pytest

from tests.support.cluster import Device, Run, cut, delay, relabel
from tests.support.ledger import capture_by_minute, job, settle, window
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T

CHANGES = [(15, 60), (60, 15), (5, 300), (300, 5), (30, 120), (30, 45)]


def scraped(interval, start, end, job_id="1"):
    run = Run(job_id, [Device("a", 0, interval=interval)], T + start, T + end, 80, all_metrics=False)
    return list(run.series(until=T + end))


def rescheduled(before, after, moment):
    return scraped(before, -2 * HOUR, moment) + scraped(after, moment, 3 * HOUR)


def measured_seconds(series, start=0, end=2 * HOUR, step=HOUR):
    windows = [window(series, T + begin, T + begin + step) for begin in range(start, end, step)]
    return sum(measurement.gpu_seconds for part in windows for measurement in part.measurements)


@pytest.mark.parametrize(("before", "after"), CHANGES)
@pytest.mark.parametrize("moment", [400, 2000, HOUR - 500, HOUR - 100, HOUR, HOUR + 100])
def test_change_of_interval_loses_no_time(before, after, moment):
    assert measured_seconds(rescheduled(before, after, moment)) == pytest.approx(2 * HOUR)


@pytest.mark.parametrize(("before", "after"), CHANGES)
def test_short_windows_lose_none_either(before, after):
    assert measured_seconds(rescheduled(before, after, 2000), 1200, HOUR, step=200) == pytest.approx(2400)


def test_change_under_two_replicas_loses_no_time():
    series = rescheduled(15, 120, 2000)
    replicas = relabel(series, replica="a") + delay(relabel(series, replica="b"), 4)
    assert measured_seconds(replicas) == pytest.approx(2 * HOUR)


def test_jobs_too_short_to_show_the_new_interval_lose_no_time():
    series = scraped(15, -HOUR, 2400)
    for start in range(2400, 2 * HOUR, 240):
        series += scraped(120, start, start + 240, job_id=str(start))
    assert measured_seconds(series, end=HOUR) == pytest.approx(HOUR)


@pytest.mark.parametrize(
    ("series", "lost"),
    [
        (cut(rescheduled(60, 15, 3000), T + 3300, T + 3420), 120),
        (cut(rescheduled(15, 60, 2000), T + 1400, T + 2000), 600),
        (cut(cut(rescheduled(30, 30, 0), T + 600, T + 870), T + 900, T + 1170), 540),
    ],
    ids=["short, after a change to a shorter interval", "at the change", "twice, with one sample between"],
)
def test_outage_is_still_unmeasured(series, lost):
    assert measured_seconds(series) == pytest.approx(2 * HOUR - lost, abs=60 if lost > 540 else 1)


@pytest.mark.parametrize(("before", "after"), [(15, 60), (15, 300), (120, 15)])
def test_capture_follows_a_change_and_settles_on_the_figures_of_a_backfill(before, after):
    series = rescheduled(before, after, 600)
    settle(series, T - HOUR, T)
    capture_by_minute(series, T, T + 2400)
    # Until the new interval has shown itself, capture cannot tell it from an outage.
    assert HOUR + 2400 - 4 * after <= round(job("1")["gpuHours"] * HOUR) <= HOUR + 2400
    settle(series, T, T + HOUR)
    expect(job("1"), gpuHours=2, coveragePct=100)
