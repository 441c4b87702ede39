import json
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest

from jobs.models import Cluster, Run
from tests.jobs.samples import DATA, T, accounted, load, number, queued, sacct, stored

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
RUNNING = dict(State="RUNNING", End="Unknown", ElapsedRaw=60)
WAITING = dict(State="PENDING", Start="Unknown", End="Unknown", AllocTRES="", NodeList="None assigned")
AGAIN = dict(Submit="2026-03-01T14:00:01", Start="2026-03-01T15:00:00", End="2026-03-01T16:00:00")


def reply(*jobs, at=T + 600):
    return json.dumps({"jobs": jobs, "last_update": number(at)})


def every_order(*contents):
    for order in permutations(contents):
        Run.objects.all().delete()
        for content in order:
            load(content)
        yield


def test_every_view_of_real_jobs_makes_one_row_a_run_and_settles():
    contents = [(DATA / name).read_bytes() for name in ("queue.json", "accounting.json", "sacct-D.psv")]
    for _ in every_order(*contents):
        assert Run.objects.count() == 44
        Run.objects.update(change=Run.Change.NONE)
        assert [load(content).changed for content in contents] == [0, 0, 0]
        assert set(stored("change")) == {(Run.Change.NONE,)}
    assert Run.objects.get(job_id="42").start is None


def test_older_and_poorer_records_take_nothing_away():
    poor = sacct(RUNNING | dict(Cluster=None, JobID=None, Account=None, Submit=None, AllocTRES="cpu=8"))
    for _ in every_order(reply(queued()), reply(accounted()), poor):
        assert stored("cluster", "display_id", "account", "state", "submit", "end", "has_gpus", "peak_memory") == [
            ("hpc", "6_5", "physics", "FAILED", T - 50, T + 7200, True, 1900)
        ]


def test_a_change_is_told_from_a_run_that_only_goes_on():
    def after(content):
        load(content)
        return Run.objects.get().change

    assert after(reply(queued())) == after(reply(queued(), at=T + 660)) == Run.Change.CHANGED
    Run.objects.update(change=Run.Change.NONE)
    assert after(reply(queued(), at=T + 630)) == Run.Change.NONE
    assert after(reply(queued(tres_alloc_str="mem=4G,cpu=8"), at=T + 720)) == Run.Change.STILL_THERE
    assert after(reply(accounted())) == Run.Change.CHANGED


def test_one_id_in_two_clusters_is_two_runs():
    load(sacct({}, dict(Cluster="other")))
    assert stored("cluster") == [("hpc",), ("other",)] == sorted(Cluster.objects.values_list("name"))


def test_a_requeue_is_another_run_and_ends_the_first():
    for _ in every_order(sacct(RUNNING | dict(Cluster=None)), sacct(AGAIN)):
        assert stored("cluster", "state", "end") == [("hpc", "UNKNOWN", T + 60), ("hpc", "COMPLETED", T + 14_400)]
    load(sacct(dict(State="REQUEUED")))
    assert stored("state", "end")[0] == ("REQUEUED", T + 7200)


@pytest.mark.parametrize("last_task", [{}, AGAIN])
def test_an_arrays_waiting_tasks_leave_no_ghost(last_task):
    waiting, last = dict(JobID="7_[1-9]") | WAITING, dict(JobID="7_9") | last_task
    for _ in every_order(sacct(waiting), sacct(last)):
        assert stored("display_id", "state") == [("7_9", "COMPLETED")]


def test_cpu_jobs_are_kept_without_gpus_and_waiting_ones_by_what_they_ask():
    load(sacct(dict(AllocTRES="cpu=8"), dict(JobIDRaw=8) | WAITING))
    assert stored("has_gpus") == [(False,), (True,)]


def test_importing_again_in_the_right_zone_moves_the_run():
    load(sacct())
    load(sacct(), ZoneInfo("Europe/Oslo"))
    assert stored("start", "end") == [(T - 3600, T + 3600)]


def test_epoch_times_outrank_a_wrongly_assumed_zone():
    exact = reply(accounted(T - 3600, T + 3600))
    for _ in every_order(sacct(dict(State="FAILED")), exact):
        assert stored("start", "end") == [(T - 3600, T + 3600)]


def test_a_spreadsheet_that_dropped_the_seconds_adds_no_run():
    for _ in every_order(sacct(), sacct(dict(Submit="2026-03-01 11:59"))):
        assert stored("submit") == [(T - 50,)]


def test_a_job_that_recurs_every_hour_keeps_each_run():
    hours = [{name: f"2026-03-01T{hour}:{at}" for name, at in dict(Submit="00:00", Start="00:01", End="10:00").items()}
             for hour in (10, 11, 12)]  # fmt: skip
    assert load(sacct(*hours)).new == 3
