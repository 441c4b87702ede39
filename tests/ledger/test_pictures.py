"""A large job's page goes by its stored picture, which must show what its timelines do."""

import time

import numpy as np
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.ledger import pictures, pruning, reviews, timelines
from gpustats.ledger.models import Job, Review, State
from tests.support import ledger
from tests.support.health import ran
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor
from tests.web.conftest import signed_in  # noqa: F401

DEVICES = ledger.gpus("a", 2) + ledger.gpus("b", 2)
SERIES = ran("1", DEVICES, 0, 6 * HOUR, lambda gpu, t: gpu * (t // 700 % 30))
SERIES += sensor(XID, "1", DEVICES[1], 0, 6 * HOUR, lambda t: 31 * (t > HOUR))


@pytest.fixture(autouse=True)
def running_for_four_hours(db, monkeypatch):
    monkeypatch.setattr(pictures, "LARGE_FROM_SECONDS", 10 * HOUR)
    monkeypatch.setattr(pictures, "MOST_POINTS", 35)
    ledger.settle(SERIES, T, T + 4 * HOUR)
    reviews.catch_up()


def check_picture(points, step=7):
    job = Job.objects.get()
    picture = pictures.of_job(job)
    exact = timelines.since(job, picture.first_minute, picture.step)
    assert (picture.step, len(picture.times)) == (step, points)
    assert [series.device for series in picture.devices] == [series.device for series in exact.devices]
    assert np.allclose(picture.values, exact.values, rtol=1e-5, equal_nan=True)
    assert picture.xids == exact.xids and len(exact.xids) == 1


def test_a_running_jobs_picture_reaches_up_to_the_last_capture():
    check_picture(35)
    ledger.append(SERIES, T + 4 * HOUR, T + 4 * HOUR + 1800)
    assert not Review.objects.get().is_due
    check_picture(39)


def test_a_finished_jobs_page_reads_no_timeline(signed_in):  # noqa: F811
    ledger.record("1", T, T + 4 * HOUR, "a,b", "gres/gpu=4")
    reviews.catch_up()
    check_picture(35)
    admin = signed_in("admin")
    with CaptureQueriesContext(connection) as queries:
        assert "Utilization of each GPU" in admin.get(f"/jobs/{Job.objects.get().id}").text
    assert not [query for query in queries if "gpustats_timeline" in query["sql"]]


def test_a_job_that_has_changed_is_not_shown_as_it_was():
    ledger.settle(ran("1", DEVICES, 0, HOUR, 100), T, T + HOUR, overwrite=True)
    first_point = pictures.of_job(Job.objects.get()).values[0, :, 0]
    assert first_point[3] == 100


def test_pruning_takes_the_picture_too(settings, monkeypatch):
    State.objects.update(horizon=T + 24 * HOUR)
    ledger.record("1", T, T + 4 * HOUR, "a,b", "gres/gpu=4")
    reviews.catch_up()
    settings.KEEP_TIMELINE_DAYS = 1
    monkeypatch.setattr(time, "time", lambda: T + 48 * HOUR)
    pruning.prune()
    assert pictures.of_job(Job.objects.get()).devices == []
