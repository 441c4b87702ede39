"""Which samples of XID_ERRORS are errors, and whose."""

import pytest

from gpustats.ledger import reviews, timelines
from gpustats.ledger.models import Job
from tests.support.cluster import Device, Run, cut, delay, publish, relabel
from tests.support.ledger import capture_by_minute, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor

CARD = Device("a", 0)
FIRST, SECOND = (Device("a", 0, mig=("3g.40gb", instance)) for instance in (1, 2))
END = 2 * HOUR


def ran(job_id="1", device=CARD, start=0, end=END, utilization=90):
    return publish([Run(job_id, [device], T + start, T + end, utilization, watts=None, all_metrics=False)])


def xid(code, start, end=END, job_id="1", device=CARD):
    return sensor(XID, job_id, device, start, end, code, err_code=str(code))


def stored_codes():
    return {job.raw_id: [event.code for event in timelines.of_job(job, 10).xids] for job in Job.objects.all()}


def codes(series):
    settle(series, T, T + END)
    return stored_codes()


@pytest.mark.parametrize("moment", [100, 2000, HOUR - 10, HOUR, HOUR + 40])
def test_series_that_appears_on_a_reporting_card_is_one_error(moment):
    assert codes(ran() + xid(79, moment)) == {"1": [79]}


@pytest.mark.parametrize(
    ("series", "wanted"),
    [
        (xid(31, 600, 1200) + xid(79, 1200), [31, 79]),
        (xid(79, 600) + xid(31, 1200), [79, 31]),
        (xid(31, 600, 1200) + xid(31, 5000), [31, 31]),
        (xid(31, 600, 1200) + xid(0, 1200, 1320) + xid(31, 1320), [31, 31]),
        (xid(31, 600) + delay(relabel(xid(31, 600), replica="b"), 11), [31]),
    ],
    ids=["in turn", "side by side", "again after a restart", "again after 0", "two replicas"],
)
def test_each_code_may_be_its_own_series(series, wanted):
    assert codes(ran() + series) == {"1": wanted}


OLD_ERROR = ran() + xid(48, -HOUR)


@pytest.mark.parametrize(
    "series",
    [
        OLD_ERROR,
        cut(OLD_ERROR, T + 1000, T + 1200),
        cut(OLD_ERROR, T + 1000, T + HOUR + 600),
        cut(ran(), T + 1000, T + 5000) + cut(xid(48, -HOUR), T + 1000, T + 5030),
        ran() + cut(xid(48, -HOUR), T + HOUR - 400, T + HOUR + 30),
        cut(OLD_ERROR, T + 2000, T + END) + relabel(cut(OLD_ERROR, 0, T + 2000), DCGM_FI_DRIVER_VERSION="580"),
    ],
    ids=["from the start", "restart", "outage", "back a scrape late", "series missing a while", "label change"],
)
def test_old_error_is_not_new(series):
    assert codes(series) == {"1": []}


def test_error_is_not_the_next_jobs():
    jobs = ran("1", end=2000) + ran("2", start=2000)
    assert codes(jobs + xid(94, 900, 2000) + xid(94, 2000, job_id="2")) == {"1": [94], "2": []}


def test_error_that_ended_a_job_is_not_the_next_jobs_though_it_shows_with_that_label():
    assert codes(ran("1", end=2000) + ran("2", start=2000) + xid(31, 2000, job_id="2")) == {"1": [31], "2": []}


@pytest.mark.parametrize(
    ("series", "wanted"),
    [
        (xid(31, 900, device=FIRST), {"1": [31], "2": []}),
        (xid(31, 900, device=FIRST) + xid(31, 900, job_id="0"), {"1": [31], "2": []}),
        (xid(31, 900, device=FIRST) + xid(31, 1200, job_id="2", device=SECOND), {"1": [31], "2": [31]}),
        (xid(48, -HOUR, device=FIRST) + xid(0, -HOUR, job_id="2", device=SECOND), {"1": [], "2": []}),
        (xid(79, 900, job_id="0"), {"1": [79], "2": [79]}),
    ],
    ids=["one instance", "repeated by the card", "both in turn", "old codes that differ", "the whole card"],
)
def test_error_of_an_instance_is_its_own_jobs(series, wanted):
    assert codes(ran("1", FIRST) + ran("2", SECOND) + series) == wanted


def test_capture_finds_the_errors_that_a_backfill_does():
    series = ran() + cut(xid(31, 200, 900), T + 400, T + 700) + xid(79, 900)
    capture_by_minute(series, T, T + 1200)
    assert stored_codes() == {"1": [31, 79]}
    assert codes(series) == {"1": [31, 79]}


@pytest.mark.parametrize(("code", "advice"), [(79, "Tell the admins"), (109, "compute-sanitizer")])
def test_idle_end_after_a_first_error_is_put_down_to_it(code, advice):
    settle(ran(utilization=lambda gpu, t: 90 * (t < 2000)) + xid(code, 2000), T, T + END)
    (finding,) = reviews.findings(Job.objects.get())
    assert finding.code == "hardware-error" and advice in finding.advice
