"""Why a run waits and how it was submitted: read from each source, merged, and kept as it changes."""

import json
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.ledger import pruning
from jobs import clock, events, store
from jobs.models import Cluster, Run, Suspension, Wait
from tests.jobs.samples import T, accounted, load, number, parse, queued, sacct, stored

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
SUBMIT = T - 50


def queue_at(moment, *jobs):
    return json.dumps({"last_update": number(moment), "jobs": jobs})


def waiting(reason, **changes):
    asked = dict(start_time=number(0), nodes="", tres_alloc_str="", gres_detail=[], tres_req_str="gres/gpu=2")
    return queued(job_state=["PENDING"], state_reason=reason, **asked | changes)


def waits():
    return [(reason, seen - T) for reason, seen in Wait.objects.order_by("id").values_list("reason", "first_seen")]


def test_every_source_gives_the_details():
    controller = queued(
        eligible_time=number(T - 20), submit_line="sbatch a", current_working_directory="/w",
        standard_output="o-%j", stdout_expanded="/w/o-7", standard_error="e",
    )  # fmt: skip
    accounting = accounted(submit_line="sbatch a", working_directory="/w", stdout="o-%j", stderr="e")
    accounting["time"]["eligible"] = T - 20
    text = sacct(dict(Eligible="2026-03-01T11:59:40", SubmitLine="sbatch a", WorkDir="/w", StdOut="o-%j", StdErr="e"))
    for content in (queue_at(T, controller), json.dumps([accounting]), text):
        (run,) = parse(content)
        assert (run.eligible, run.submit_line, run.work_dir) == (T - 20, "sbatch a", "/w")
        assert (run.stdout, run.stderr) == ("o-%j", "e")


@pytest.mark.parametrize(
    ("given", "code", "note"),
    [
        (dict(state_description="ReqNodeNotAvail, UnavailableNodes:g01"), "ReqNodeNotAvail", "UnavailableNodes:g01"),
        (dict(state_reason="ReqNodeNotAvail, UnavailableNodes:g[1,3]"), "ReqNodeNotAvail", "UnavailableNodes:g[1,3]"),
        (dict(state_reason="Dependency", dependency="afterok:5(unfulfilled)"), "Dependency", "afterok:5(unfulfilled)"),
    ],
)
def test_a_reason_is_a_code_and_a_note(given, code, note):
    (run,) = parse(queue_at(T, waiting("ReqNodeNotAvail") | given))
    assert (run.reason, run.reason_note) == (code, note)


def test_a_waiting_array_keeps_all_its_tasks_and_its_throttle():
    tasks = ",".join(str(task * task) for task in range(60))
    job = waiting("Priority", array_task_id=number(None), array_task_string=tasks, array_max_tasks=number(4))
    assert parse(queue_at(T, job))[0].waiting_tasks == f"{tasks}%4"


def test_odd_details_never_cost_a_record_its_place():
    load(sacct(dict(Eligible="soon", SubmitLine="x" * 9000, WorkDir="/" + "d" * 9000, StdOut="a\0b")))
    assert stored("eligible", "submit_line", "work_dir", "stdout") == [(None, "x" * 4095 + "…", "", "a\ufffdb")]


@pytest.mark.parametrize("columns", [("JobName", "SubmitLine"), ("SubmitLine", "JobName")])
def test_a_bar_in_a_submit_line_puts_none_of_it_in_the_jobs_name(columns):
    cells = dict(JobName="wrap", SubmitLine="sbatch --wrap=a|b")
    header, row = sacct(dict(JobName=None)).splitlines()
    (run,) = parse("|".join([header, *columns]) + "\n" + "|".join([row, *map(cells.get, columns)]))
    assert (run.name, run.submit_line) == ("wrap", "sbatch --wrap=a|b")


def test_a_reason_that_was_noted_while_our_clock_was_ahead_gives_way():
    load(queue_at(T + 9000, waiting("JobHeldUser")))
    Cluster.objects.update(synced_until=T + 9000)
    clock.take_back_future(T)
    load(queue_at(T, waiting("Priority")))
    assert stored("reason") == [("Priority",)]


def test_an_eligible_time_in_the_repeated_hour_is_not_before_the_submit():
    times = dict(Submit="2025-10-26T02:50:00", Eligible="2025-10-26T02:10:00", Start="2025-10-26T04:00:00")
    (run,) = parse(sacct(times | dict(End="2025-10-26T05:00:00")), ZoneInfo("Europe/Oslo"))
    assert run.eligible - run.submit == 20 * 60


def test_a_source_that_lacks_a_detail_does_not_erase_it():
    full = sacct(dict(Eligible="2026-03-01T11:59:40", SubmitLine="sbatch a", WorkDir="/w"))
    for files in permutations([full, sacct(), queue_at(T, queued(standard_output="/w/o", batch_flag=True))]):
        Run.objects.all().delete()
        for content in files:
            load(content)
        assert stored("eligible", "submit_line", "work_dir", "stdout", "is_batch") == [
            (T - 20, "sbatch a", "/w", "/w/o", True)
        ]


def test_reasons_are_kept_as_they_change_in_any_order_of_imports_and_however_often():
    files = [
        queue_at(T - 40, waiting("Priority")),
        queue_at(T - 30, waiting("Resources")),
        queue_at(T - 20, waiting("Priority", start_time=number(T + 60))),
        queue_at(T + 10, queued(state_reason="None")),
    ]
    for order in permutations(files):
        Run.objects.all().delete()
        for content in order * 2:
            load(content)
        assert waits() == [("Priority", -40), ("Resources", -30), ("Priority", -20)]


def test_a_new_estimate_or_the_same_reason_neither_relinks_nor_touches_the_events():
    load(queue_at(T, waiting("Priority", start_time=number(T + 600))))
    Run.objects.update(change=Run.Change.NONE)
    with CaptureQueriesContext(connection) as queries:
        tally = load(queue_at(T + 60, waiting("Priority", start_time=number(T + 900))))
    assert (tally.changed, stored("expected_start", "change")) == (0, [(T + 900, Run.Change.STILL_THERE)])
    assert not [query for query in queries if Wait._meta.db_table in query["sql"]]


def test_accountings_old_reason_gives_way_to_the_controllers():
    row = dict(State="PENDING", Start="Unknown", End="Unknown", AllocTRES="", Reason="JobHeldUser")
    for minute in (0, 60, 120):
        load(queue_at(T + minute, waiting("Resources", start_time=number(T + 600))))
        (record,) = parse(sacct(row))
        record.seen_at = T + minute + 2
        store.store([record], store.Tally())
    assert stored("reason", "expected_start") == [("Resources", T + 600)]
    assert waits() == [("Resources", 0)]


def test_a_flapping_reason_keeps_the_first_the_last_and_the_longest():
    flaps = [(60 * minute, "Resources" if minute % 2 else "Priority") for minute in range(1, 100)]
    seen = [(0, "BeginTime"), *flaps, (6000, "JobHeldUser"), *((20_000 + moment, reason) for moment, reason in flaps)]
    for moment, reason in [*seen, (30_000, "Licenses")]:
        load(queue_at(T + moment, waiting(reason)))
    kept = waits()
    assert len(kept) <= events.MOST_WAITS
    assert (kept[0], kept[-1]) == (("BeginTime", 0), ("Licenses", 30_000))
    assert ("JobHeldUser", 6000) in kept


def test_who_waited_for_gpus_in_a_period():
    for moment, reason in [(-50, "JobHeldUser"), (-40, "Priority"), (-30, "Licenses"), (-20, "Resources")]:
        load(queue_at(T + moment, waiting(reason)))
    load(queue_at(T + 500, queued()))

    def between(start, end):
        rows = events.waits_between(T + start, T + end).order_by("id")
        return [(wait.first_seen - T, wait.until - T) for wait in rows]

    assert between(-100, 100) == [(-40, -30), (-20, 0)]
    assert between(-30, -20) == between(0, 100) == []


def test_suspensions_are_bounded_and_pruned_with_their_run(settings):
    for count in range(1, 61):
        state = "SUSPENDED" if count % 2 else "RUNNING"
        job = queued(job_state=[state], suspend_time=number(T + count), pre_sus_time=number(1), gres_detail=[])
        load(queue_at(T + count, job))
    kept = list(Suspension.objects.order_by("time").values_list("time", "is_resumed"))
    assert (len(kept), kept[0], kept[-1]) == (events.MOST_SUSPENSIONS, (T + 1, False), (T + 60, True))

    settings.KEEP_CPU_JOB_DAYS = 1
    Run.objects.update(end=T - 365 * 86_400, change=Run.Change.NONE)
    pruning.prune()
    assert not Run.objects.exists() and not Suspension.objects.exists()
