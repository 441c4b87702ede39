"""The scheduled sync, up to the figures, when one record, slurmdbd or this host's clock is odd."""

import json
import secrets
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.db import OperationalError, connection

from gpustats.ledger.ingest import slurm
from gpustats.ledger.linking import relink
from gpustats.ledger.models import Job, SetAside, Task
from jobs import store
from jobs.errors import TooWide, Unreachable
from jobs.models import Cluster, Run
from jobs.record import Record
from jobs.sync import DAY, HOUR
from tests.jobs.samples import accounted, number, queued, stored
from tests.support.stand_in import stand_in

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
NOW = int(time.time())
TWO_GPUS = {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]}


@pytest.fixture
def site(settings, monkeypatch):
    site = SimpleNamespace(now=NOW, queue=[], history=[], widest=None, refusals=0)

    def reply_to(path, query):
        if path == "/slurm/v0.0.45/ping":
            return 200, {}
        if path == "/slurm/v0.0.45/jobs" and site.queue is None:
            return 502, {}
        if path == "/slurm/v0.0.45/jobs":
            return 200, {"jobs": site.queue, "meta": {"slurm": {"cluster": "hpc"}}}
        start, end = int(query["start_time"]), int(query["end_time"])
        if site.widest is not None and end - start > site.widest:
            site.refusals += 1
            return 422, {"errors": [{"error_number": 7007, "error": "Too wide of a date range in query"}]}
        jobs = [job for job in site.history if job["cluster"] == query.get("cluster", "hpc")]
        return 200, {
            "jobs": [job for job in jobs if job["time"]["start"] < end and (job["time"]["end"] or end) > start]
        }

    def answer(request, _):
        url = urlsplit(request.path)
        status, reply = reply_to(url.path, dict(parse_qsl(url.query)))
        return status, [json.dumps(reply).encode()]

    monkeypatch.setattr(time, "time", lambda: site.now)
    with stand_in(answer) as settings.SLURM_URL:
        settings.SLURM_SOURCE = "rest"
        yield site


def ran(job_id, start, end=0, **changes):
    return accounted(start, end, **dict(job_id=job_id, array={}, tres=TWO_GPUS) | changes)


def held(job_id, start):
    return queued(job_id=job_id, array_job_id=number(0), submit_time=number(start - 50), start_time=number(start))


def billed_hours():
    return {job.raw_id: round((job.allocated_seconds or 0) / HOUR, 3) for job in Job.objects.all()}


def notes():
    return dict(SetAside.objects.filter(kind="record").values_list("subject", "reason"))


def cursor():
    return slurm.read_until()


def test_a_record_that_cannot_be_read_is_set_aside_until_it_can(site):
    good = ran(1, NOW - HOUR, NOW - 60)
    site.history = [good, ran(2, NOW - HOUR, NOW - 60, nodes="g[1-"), ran(0, NOW - HOUR, NOW - 60)]
    for _ in range(2):
        assert "2 set aside" in str(slurm.on_schedule())
        assert set(notes()) == {"job 2 on hpc", "other records of Slurm"}
    assert (set(billed_hours()), cursor()) == ({"1"}, NOW)

    site.history = [good, ran(2, NOW - HOUR, NOW - 60)]
    slurm.on_schedule()
    assert (set(billed_hours()), set(notes())) == ({"1", "2"}, {"other records of Slurm"})


def test_a_job_whose_record_in_the_queue_cannot_be_read_is_billed_from_accounting(site):
    site.queue, site.history = [held(1, NOW - HOUR) | {"nodes": "g[1-"}], [ran(1, NOW - HOUR)]
    slurm.on_schedule()
    assert (billed_hours(), set(notes())) == ({"1": 2}, {"job 1 on hpc"})


@pytest.mark.parametrize("fault", ["too large a number", "half a character", "too long for an index"])
def test_a_record_that_the_database_refuses_is_set_aside_and_its_batch_is_stored(fault):
    if fault == "too long for an index" and connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL limits an index's rows")
    odd = {
        "too large a number": {"peak_memory": 2**70},
        "half a character": {"name": "\ud800"},
        "too long for an index": {"cluster": secrets.token_hex(4000)},
    }[fault]

    def record(job_id, **changes):
        fields = dict(cluster="hpc", submit=NOW - HOUR, start=NOW - HOUR, end=NOW, seen_at=NOW, state="COMPLETED")
        return Record(job_id=str(job_id), alloc_tres="gres/gpu=1", **fields | changes)

    tally = slurm.load([record(job_id, **odd if job_id == 3 else {}) for job_id in range(1, 8)])
    assert (tally.read, tally.new, tally.clusters) == (6, 6, {"hpc"})
    assert billed_hours() == dict.fromkeys("124567", 1)
    ((subject, reason),) = notes().items()
    assert subject.startswith("job 3 on ") and "database refused" in reason


def test_a_database_that_refuses_everything_fails_the_sync_and_sets_nothing_aside(site, monkeypatch):
    def refuse(*_):
        raise OperationalError("database or disk is full")

    site.history = [ran(1, NOW - DAY, NOW - 60)]
    monkeypatch.setattr(store, "_write", refuse)
    with pytest.raises(OperationalError):
        slurm.on_schedule()
    assert (notes(), Task.objects.get(name="slurm").error) == ({}, "database or disk is full")


def test_when_linking_fails_the_task_fails_and_the_cursor_stays(site, monkeypatch):
    def refuse(*_):
        raise OperationalError("database or disk is full")

    slurm.on_schedule()
    site.now, site.history = NOW + HOUR, [ran(1, NOW, NOW + HOUR // 2)]
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(relink, "relink", refuse)
        slurm.on_schedule()
    assert (cursor(), Task.objects.get(name="slurm").error) == (NOW, "database or disk is full")
    slurm.on_schedule()
    assert (cursor(), Task.objects.get(name="slurm").error, billed_hours()) == (NOW + HOUR, "", {"1": 1})


def test_nothing_is_said_to_be_read_while_the_first_sync_fails(site):
    site.queue, site.widest = [held(1, NOW - HOUR)], 0
    with pytest.raises(TooWide):
        slurm.on_schedule()
    assert (billed_hours(), cursor()) == ({"1": 2}, None)


def test_the_cursor_stays_while_the_controller_is_down(site):
    site.queue, site.history = [held(1, NOW - HOUR)], [ran(1, NOW - HOUR)]
    slurm.on_schedule()
    site.now, site.queue = NOW + HOUR, None
    with pytest.raises(Unreachable):
        slurm.on_schedule()
    assert (cursor(), billed_hours(), notes()) == (NOW, {"1": 2}, {})


@pytest.mark.parametrize("ahead", [9 * HOUR, 20 * DAY])
def test_the_sync_recovers_from_a_clock_that_was_ahead(site, ahead):
    site.queue, site.history = [held(1, NOW - HOUR)], [ran(1, NOW - HOUR)]
    slurm.on_schedule()
    site.now = NOW + ahead
    slurm.on_schedule()

    site.now = NOW + 3 * HOUR
    site.history.append(ran(2, NOW + HOUR, NOW + 2 * HOUR))
    slurm.on_schedule()
    assert (billed_hours(), cursor()) == ({"1": 8, "2": 2}, site.now)
    assert Job.objects.get(raw_id="1").end == site.now


def test_a_run_that_was_given_up_in_the_future_is_not_billed_until_then(site):
    site.now, site.queue = NOW + DAY, [held(1, NOW - HOUR)]
    slurm.on_schedule()
    site.now, site.queue = NOW + DAY + HOUR, []
    slurm.on_schedule()
    site.now = NOW + 2 * HOUR
    slurm.on_schedule()
    assert stored("state", "end") == [("UNKNOWN", NOW - HOUR)]


@pytest.mark.parametrize("widest", [DAY, HOUR, 300])
def test_steps_shrink_under_max_query_time_range(site, widest):
    span = 20 * widest
    site.widest = widest
    site.history = [ran(job_id, NOW - job_id * widest, NOW - job_id * widest + 36) for job_id in range(1, 20)]
    slurm.fetch_range(NOW - span, NOW)
    assert list(billed_hours().values()) == [0.02] * 19
    assert 1 <= site.refusals <= 4


def test_a_range_that_is_refused_however_short_names_the_setting(site):
    site.widest = 0
    with pytest.raises(TooWide, match="MaxQueryTimeRange"):
        slurm.on_schedule()
    assert not Cluster.objects.exclude(synced_until=None)


def test_a_runaway_is_billed_until_it_was_last_seen_and_is_reported(site):
    site.queue, site.history = [held(1, NOW - HOUR)], [ran(1, NOW - HOUR)]
    slurm.on_schedule()
    site.now, site.queue = NOW + 2 * DAY, []
    slurm.on_schedule()
    assert billed_hours() == {"1": 2}
    assert "runawayjobs" in notes()["job 1 on hpc"]

    site.history = [ran(1, NOW - HOUR, NOW + HOUR)]
    slurm.fetch_range(NOW - DAY, NOW)
    assert (billed_hours(), notes()) == ({"1": 4}, {})


def test_a_runaway_is_not_kept_alive_by_a_later_run_of_its_id(site):
    site.queue, site.history = [held(1, NOW - HOUR)], [ran(1, NOW - 5 * DAY), ran(1, NOW - HOUR)]
    slurm.on_schedule()
    assert (billed_hours(), set(notes())) == ({"1": 2}, {"job 1 on hpc"})


def test_a_job_that_began_after_the_queue_was_read_is_no_runaway(site):
    site.history = [ran(1, NOW)]
    slurm.on_schedule()
    assert (Run.objects.get().state, notes()) == ("RUNNING", {})


def limited(job, minutes):
    return job | {"time": job["time"] | {"limit": number(minutes)}}


def test_a_runaway_on_a_cluster_known_only_through_accounting_stops_at_its_time_limit(site, settings):
    settings.SLURM_CLUSTERS = ["hpc", "south"]
    site.history = [limited(ran(1, NOW - HOUR, cluster="south"), 120)]
    for hours_later, billed, state in [(0, 2, "RUNNING"), (48, 4, "UNKNOWN"), (49, 4, "UNKNOWN")]:
        site.now = NOW + hours_later * HOUR
        slurm.on_schedule()
        assert (billed_hours(), Run.objects.get().state) == ({"1": billed}, state)
    assert "time limit" in notes()["job 1 on south"]


def test_a_runaway_with_no_time_limit_or_a_late_end_is_reported(site, settings):
    settings.SLURM_CLUSTERS = ["hpc", "south"]
    site.history = [ran(1, NOW - 40 * DAY, cluster="south"), limited(ran(2, NOW - 9 * DAY, NOW - 60), 120)]
    slurm.on_schedule()
    assert set(notes()) == {"job 1 on south", "job 2 on hpc"}
    assert all("billed in full" in reason for reason in notes().values())


def test_a_job_that_the_controller_holds_may_pass_its_time_limit(site):
    site.queue, site.history = [held(1, NOW - DAY)], [limited(ran(1, NOW - DAY), 120)]
    slurm.on_schedule()
    assert (billed_hours(), notes()) == ({"1": 48}, {})
