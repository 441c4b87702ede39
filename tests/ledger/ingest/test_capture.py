from io import StringIO

import pytest
from django.core.management import call_command

from gpustats.ledger import bulk, lock, task_status
from gpustats.ledger.ingest import settling
from gpustats.ledger.ingest.capture import Outcome, capture, on_schedule, rehearse
from gpustats.ledger.models import Hour, Job, Measurement, Task, Timeline
from gpustats.lib.errors import UserError
from gpustats.telemetry import selectors
from gpustats.telemetry.reader import Reader
from tests.support.cluster import Run, cut, publish
from tests.support.ledger import gpus, hours, job, jobs, read_back
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import free_port, prometheus, write

LONG = publish([Run("1", gpus("a", 2), T - 3 * HOUR, T + 5 * HOUR, 80)])


@pytest.fixture
def capture_at(source, set_clock):
    def capture_at(moment, **options):
        set_clock(moment)
        return capture(**options)

    return capture_at


def backfill(start, end, *more):
    call_command("backfill", f"--from={iso(start)}", f"--to={iso(end)}", *more, stdout=(said := StringIO()))
    return said.getvalue()


def test_first_capture_reads_at_least_an_hour_and_stays_a_minute_behind(source, capture_at):
    write(source, LONG)
    assert capture_at(T + 660) == Outcome(captured=1, updated=0, marked_complete=0)
    expect(job("1"), firstSeen=iso(T - HOUR), lastSeen=iso(T + 600), isComplete=False)


def test_job_is_complete_after_ten_captured_minutes_without_a_reading(source, capture_at):
    write(source, publish([Run("1", gpus("a"), T, T + 600, 80), Run("1", gpus("a"), T + 1800, T + 2400, 80)]))
    capture_at(T + 400)
    assert capture_at(T + 1200) == Outcome(0, 1, 0)
    assert capture_at(T + 1320) == Outcome(0, 0, 1)
    assert capture_at(T + 2100) == Outcome(0, 1, 0)
    expect(job("1"), isComplete=False)


def test_minute_across_the_hour_is_asked_for_once(source, capture_at, monkeypatch):
    write(source, LONG)
    capture_at(T + HOUR + 20)
    asked = []
    request = Reader.request
    monkeypatch.setattr(Reader, "request", lambda *arguments: asked.append(arguments) or request(*arguments))
    assert capture_at(T + HOUR + 80) == Outcome(captured=0, updated=1, marked_complete=0)
    assert len(asked) == 1
    assert lock.state().cursor == T + HOUR + 20
    seconds_by_hour = dict(Measurement.objects.values_list("hour", "gpu_seconds"))
    assert seconds_by_hour == {T - HOUR: 2 * HOUR, T: 2 * HOUR, T + HOUR: 2 * 20}


def test_minute_across_the_hour_leaves_out_what_a_backfill_has_read(source, capture_at, set_clock):
    write(source, LONG)
    capture_at(T + HOUR + 20)
    set_clock(T + HOUR + 70)
    backfill(T + HOUR, T + HOUR + 10)
    capture_at(T + HOUR + 80)
    assert Job.objects.get().gpu_seconds == 2 * (2 * HOUR + 20)


def test_running_jobs_are_added_to_in_batches(source, capture_at, monkeypatch):
    monkeypatch.setattr(bulk.batches, "__defaults__", (2,))
    starts = {"1": T, "2": T, "3": T, "4": T + 1830, "5": T}
    write(source, publish([Run(n, gpus(f"n{n}"), start, T + HOUR, 10 * int(n)) for n, start in starts.items()]))
    for moment in (1800, 1860, 1920, 1980):
        capture_at(T + moment)
    for raw_id, start in starts.items():
        expect(job(raw_id), gpuHours=hours((T + 1920 - start) / HOUR), avgUtilization=10 * int(raw_id))


def test_outage_is_caught_up_in_bounded_steps(source, capture_at, settings):
    write(source, LONG)
    capture_at(T + 60)
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match="Cannot reach"):
        capture_at(T + 2 * HOUR)
    assert Task.objects.get(name="capture").failures == 1
    settings.PROMETHEUS_URL = source
    capture_at(T + 4 * HOUR + 60, budget=0)
    assert lock.state().cursor == T + HOUR
    capture_at(T + 4 * HOUR + 60)
    expect(job("1"), gpuHours=10, coveragePct=100)


def test_settling_picks_up_late_samples_once(source, capture_at):
    on_time, late = (publish([Run(n, gpus(f"n{n}"), T, T + HOUR, 80)]) for n in "12")
    write(source, on_time + cut(late, T + 3000, T + 2 * HOUR))
    for moment in (1800, 1860, HOUR + 120):
        capture_at(T + moment)
    expect(job("2"), gpuHours=hours(3000 / HOUR))
    write(source, cut(late, T, T + 3000))
    capture_at(T + HOUR + 900)
    expect(job("2"), gpuHours=hours(1))
    assert Timeline.objects.filter(node="n1", start__lt=T + HOUR).count() == 1
    rows = list(Measurement.objects.filter(hour=T).values_list("id", flat=True))
    capture_at(T + HOUR + 960)
    assert list(Measurement.objects.filter(hour=T).values_list("id", flat=True)) == rows


@pytest.fixture
def hour_to_settle(source, capture_at, set_clock):
    """A scheduled capture has just ended, and left a closed hour whose first 50 minutes came late."""
    series = publish([Run("1", gpus("a"), T, T + HOUR, 80)])
    write(source, cut(series, T + 3000, T + 2 * HOUR))
    capture_at(T + HOUR + 120)
    write(source, cut(series, T, T + 3000))
    set_clock(T + HOUR + 900)
    on_schedule()


def test_scheduled_capture_leaves_settling_to_a_task_that_runs_once_at_a_time(hour_to_settle):
    task_status.claim(settling.CLAIM_NAME, settling.CLAIM_SECONDS)
    settling.on_schedule()
    assert not Hour.objects.get(start=T).is_settled
    task_status.release(settling.CLAIM_NAME)
    settling.on_schedule()
    expect(job("1"), gpuHours=hours(1))
    assert Hour.objects.get(start=T).is_settled and Task.objects.get(name="settle").runs == 1


def test_settling_lets_a_capture_that_is_due_go_first(hour_to_settle, set_clock, monkeypatch):
    def capture_meanwhile(_):
        assert not Hour.objects.get(start=T).is_settled
        on_schedule()

    set_clock(T + HOUR + 960)
    monkeypatch.setattr(settling, "sleep", capture_meanwhile)
    settling.on_schedule()
    assert lock.state().cursor == T + HOUR + 900
    assert Hour.objects.get(start=T).is_settled


def test_failed_settling_is_recorded_and_tried_again(hour_to_settle, source, settings):
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match="Cannot reach"):
        settling.on_schedule()
    assert dict(Task.objects.filter(runs__gt=0).values_list("name", "failures")) == {"capture": 0, "settle": 1}
    settings.PROMETHEUS_URL = source
    settling.on_schedule()
    assert Hour.objects.get(start=T).is_settled


def test_backfill_of_the_open_hour_is_not_captured_again(source, capture_at, set_clock):
    write(source, LONG)
    capture_at(T + 660)
    set_clock(T + 1260)
    read_back(T, T + HOUR)
    capture_at(T + 1860)
    expect(job("1"), gpuHours=3)


def test_slow_scrapes_are_captured_minute_by_minute_without_gaps(source, capture_at):
    write(source, publish([Run("1", gpus("a", interval=120), T - 3 * HOUR, T + HOUR, 80)]))
    for minute in range(1, 12):
        capture_at(T + 60 * minute)
    expect(job("1"), gpuHours=(70 / 60, 1e-4), coveragePct=100)


def test_outage_longer_than_retention_is_recorded_as_unmeasured(source, capture_at):
    write(source, cut(LONG, T + 60, T + 3 * HOUR))
    capture_at(T + 60)
    capture_at(T + 4 * HOUR + 60)
    assert list(Hour.objects.filter(has_data=False).values_list("start", flat=True)) == [T + HOUR, T + 2 * HOUR]
    expect(job("1"), gpuHours=hours(4.03, 4), coveragePct=(40, 1), idleGpuHours=0, grade=None)


def test_rehearsal_stores_nothing(source, set_clock):
    write(source, LONG)
    set_clock(T)
    assert [(found.raw_id, found.gpu_count, is_new) for found, is_new in rehearse()] == [("1", 2, True)]
    assert not Job.objects.exists() and not Hour.objects.exists() and not Task.objects.exists()


def test_backfill_skips_hours_that_gave_data_and_says_where_samples_start(source):
    write(source, publish([Run("1", gpus("a"), T + 60, T + 2 * HOUR - 60, 80)]))
    said = backfill(T - HOUR, T + 2 * HOUR)
    assert "Read 3 hours" in said and f"start at {iso(T)}" in said
    said = backfill(T - HOUR, T + 2 * HOUR)
    assert "Read 1 hours" in said and "skipped 2" in said


def test_another_filter_adds_and_replace_mends(source, settings):
    write(source, publish([Run("1", gpus("a", cluster=name), T, T + HOUR, 80) for name in ("east", "west")]))
    for name in ("east", "west"):
        settings.CAPTURE_FILTER = selectors.for_cluster(name)
        backfill(T, T + 2 * HOUR)
    assert [found["cluster"] for found in jobs()] == ["east", "west"]
    backfill(T, T + 2 * HOUR, "--replace")
    assert [found["cluster"] for found in jobs()] == ["west"]


def test_partly_expired_hour_keeps_what_is_stored(source, settings):
    write(source, LONG)
    backfill(T, T + HOUR)
    with prometheus() as settings.PROMETHEUS_URL:
        write(settings.PROMETHEUS_URL, cut(LONG, 0, T + 1800))
        backfill(T, T + HOUR)
    expect(job("1"), gpuHours=2)


@pytest.mark.parametrize(("start", "end", "cause"), [(T, T - 1, "earlier than"), (T + 10**7, T + 10**8, "future")])
def test_backfill_refuses_a_senseless_range(source, start, end, cause):
    with pytest.raises(UserError, match=cause):
        backfill(start, end)
