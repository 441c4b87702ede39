"""A wrong clock loses no time and counts none twice, and capturedUntil covers only what was read."""

import time
from datetime import timedelta
from io import StringIO

import pytest
from celery import Celery
from django.core.cache import cache
from django.core.management import call_command

from gpustats.celery import Scheduler
from gpustats.ledger import lock, task_status
from gpustats.ledger.ingest.capture import capture
from gpustats.ledger.ingest.progress import captured_until
from gpustats.ledger.models import Hour
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, hours, job, read_back
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import write

JOB = Run("1", gpus("a"), T, T + 3 * HOUR, 80)


@pytest.fixture
def capture_at(source, set_clock):
    def capture_at(moment):
        set_clock(moment)
        capture()

    return capture_at


@pytest.mark.parametrize("ahead", [900, 5 * HOUR])
@pytest.mark.parametrize("fixed_after", [300, 2 * HOUR])
def test_capture_reads_again_what_it_read_too_soon(source, capture_at, ahead, fixed_after):
    jump = T + 1200
    fixed = jump + fixed_after
    write(source, list(JOB.series(T, jump)))
    capture_at(jump)
    capture_at(fixed + ahead)
    expect(job("1"), isComplete=True)

    write(source, list(JOB.series(jump, fixed)))
    capture_at(fixed)
    assert captured_until() == lock.state().horizon == fixed - 60
    assert not Hour.objects.filter(read_until__gt=fixed).exists()
    expect(job("1"), isComplete=False, gpuHours=hours((fixed - 60 - T) / HOUR))

    write(source, list(JOB.series(fixed)))
    capture_at(T + 5 * HOUR)
    expect(job("1"), gpuHours=(3, 1e-3), coveragePct=100)


def test_a_first_capture_under_a_clock_that_is_years_ahead_is_taken_back(source, capture_at):
    with lock.writing() as state:
        state.cursor = state.horizon = T + 20_000 * HOUR
    write(source, publish([JOB]))
    capture_at(T + 1860)
    expect(job("1"), isComplete=False, gpuHours=hours(0.5))


@pytest.mark.parametrize("wrong_time", [1000, T - 24 * HOUR, T + 1800])
def test_a_clock_that_is_behind_changes_no_figure(source, capture_at, wrong_time):
    write(source, publish([JOB]))
    capture_at(T + 60)
    capture_at(T + 2 * HOUR + 60)
    before = job("1")
    capture_at(wrong_time)
    assert job("1") == before and captured_until() == T + 2 * HOUR
    capture_at(T + 5 * HOUR)
    expect(job("1"), gpuHours=(3, 1e-3))


def test_samples_that_were_stamped_ahead_too_count_once(source, capture_at):
    write(source, publish([Run("1", gpus("a"), T, T + 1200, 80), Run("2", gpus("a"), T + 9000, T + 9600, 80)]))
    for moment in (1200, 9900, 1500, 7500, 9300, 9900, 5 * HOUR):
        capture_at(T + moment)
        assert captured_until() <= T + moment
    expect(job("1"), gpuHours=(1200 / HOUR, 1e-3))
    expect(job("2"), gpuHours=(600 / HOUR, 1e-3))


def test_nothing_is_read_past_the_clock_of_prometheus(source, capture_at):
    began = int(time.time())
    capture_at(began + 30 * HOUR)
    read_back(began - HOUR, began + 5 * HOUR)
    assert began - 120 < lock.state().horizon < began + 600
    assert not Hour.objects.filter(is_settled=True, start__gt=began - HOUR).exists()


def test_backfill_takes_back_the_future_too(source, set_clock):
    def backfill_at(moment):
        set_clock(moment)
        call_command("backfill", f"--from={iso(T)}", stdout=StringIO())

    write(source, list(JOB.series(T, T + 1200)))
    backfill_at(T + 8 * HOUR)
    write(source, list(JOB.series(T + 1200)))
    backfill_at(T + 2 * HOUR + 60)
    expect(job("1"), isComplete=False, gpuHours=hours(2))
    assert captured_until() == T + 2 * HOUR


def test_claims_and_cached_values_from_the_future_are_ignored(set_clock):
    set_clock(T + 5 * HOUR)
    assert task_status.claim("prune", HOUR) == 0
    cache.set("running", "old", 15)
    assert cache.get("running") == "old"
    set_clock(T)
    assert task_status.claim("prune", HOUR) == 0
    assert cache.get("running") is None


def test_the_worker_keeps_its_schedule_when_the_clock_is_set_back(monkeypatch):
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.update(result_expires=None, beat_schedule={name: {"task": name, "schedule": 60} for name in "ab"})
    clock = [app.now()]
    monkeypatch.setattr(app, "now", lambda: clock[0])
    scheduler, sent = Scheduler(app), []
    monkeypatch.setattr(scheduler, "apply_entry", lambda entry, producer: sent.append(entry.name))
    for step in (0, -5 * HOUR, 61, 0):
        clock[0] += timedelta(seconds=step)
        scheduler.tick()
    assert sorted(sent) == ["a", "b"]


def test_a_late_backfill_does_not_move_captured_until_past_unread_time(source, capture_at, set_clock):
    assert captured_until() is None
    capture_at(T + 660)
    set_clock(T + 9 * HOUR)
    read_back(T + 3 * HOUR, T + 4 * HOUR)
    assert captured_until() == T + 600
    read_back(T, T + 3 * HOUR)
    assert captured_until() == T + 4 * HOUR


def test_without_capture_captured_until_is_the_first_gap(source):
    read_back(T, T + 2 * HOUR)
    read_back(T + 3 * HOUR, T + 4 * HOUR)
    assert captured_until() == T + 2 * HOUR
    read_back(T + 2 * HOUR, T + 3 * HOUR)
    assert captured_until() == T + 4 * HOUR
