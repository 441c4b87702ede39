"""Records that could make one run count twice, in part, or for ever."""

import json
from datetime import UTC, datetime
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest

from jobs.models import Run
from jobs.record import Report
from tests.jobs.samples import T, accounted, load, number, parse, queued, sacct, stored

pytestmark = pytest.mark.django_db
HOUR, DAY = 3600, 86_400
BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = int(datetime(2025, 10, 26, 1, tzinfo=UTC).timestamp())


def row(start, end, submit=None, zone=UTC, **cells):
    times = dict(Submit=submit or start - 50, Start=start, End=end)
    written = {name: f"{datetime.fromtimestamp(at, zone):%Y-%m-%dT%H:%M:%S}" for name, at in times.items()}
    return dict(JobID="7", ElapsedRaw=end - start) | written | cells


def running(start, until, **cells):
    return row(start, until, State="RUNNING", End="Unknown", **cells)


def reply(*jobs, at=None):
    return json.dumps({"jobs": jobs, "last_update": number(at)})


def billed_hours():
    runs = Run.objects.exclude(start=None)
    return sum((run.end or run.seen_at) - run.start - run.suspended_seconds for run in runs) / HOUR


def in_every_order(*contents, zone=UTC):
    """Loads each content twice."""
    for order in permutations(contents):
        Run.objects.all().delete()
        for content in order * 2:
            load(content, zone)
            if content is order[-1]:
                yield


@pytest.mark.parametrize("state", ["COMPLETED", "REQUEUED"])
@pytest.mark.parametrize("has_elapsed", [True, False])
@pytest.mark.parametrize(
    ("submit", "start", "end"),
    [(1750, 1800, 5 * HOUR), (600, 900, 1800), (1800, 2 * HOUR, 3 * HOUR), (-2 * HOUR, 600, 3 * HOUR),
     (-1800, 600, 1200), (-3 * HOUR, -2 * HOUR, 600), (-1800, -1200, -600)],
)  # fmt: skip
def test_a_run_in_the_repeated_hour_is_one_run_with_its_exact_times(submit, start, end, has_elapsed, state):
    submit, start, end = (CLOCKS_GO_BACK + seconds for seconds in (submit, start, end))
    text = sacct(row(start, end, submit, BERLIN, State=state) | ({} if has_elapsed else dict(ElapsedRaw=None)))
    exact = accounted(state={"current": [state]}, time={"submission": submit, "start": start, "end": end})
    for _ in in_every_order(text, reply(exact), zone=BERLIN):
        assert stored("submit", "start", "end") == [(submit, start, end)]


@pytest.mark.parametrize("submit", [CLOCKS_GO_BACK + 1750, CLOCKS_GO_BACK - 2 * HOUR])
def test_of_two_text_files_the_one_that_settles_the_repeated_hour_wins(submit):
    full = row(CLOCKS_GO_BACK + 1800, CLOCKS_GO_BACK + 1800 + 5 * HOUR, submit, BERLIN)
    for _ in in_every_order(sacct(full), sacct(full | dict(ElapsedRaw=None)), zone=BERLIN):
        assert (Run.objects.count(), billed_hours()) == (1, 5)


def test_an_hourly_job_keeps_both_runs_of_the_repeated_hour():
    first, second = (accounted(CLOCKS_GO_BACK + at, CLOCKS_GO_BACK + at + 600) for at in (-1800, 1800))
    text = sacct(row(CLOCKS_GO_BACK - 1800, CLOCKS_GO_BACK - 1200, zone=BERLIN))
    for _ in in_every_order(text, reply(first, second), zone=BERLIN):
        assert Run.objects.count() == 2


@pytest.mark.parametrize("step_id", ["7", "7.0", "7.1", "7.10", "7,1"])
@pytest.mark.parametrize("owner", [dict(User="", Partition=""), dict(Partition=""), {}])
@pytest.mark.parametrize("delay", [0, 3])
def test_a_step_that_lost_its_suffix_is_no_run(step_id, owner, delay):
    job = row(T, T + 2 * HOUR)
    step = row(T + delay, T + 2 * HOUR - 1, T + delay, JobID=step_id, JobIDRaw=step_id, JobName="python", **owner)
    for rows in ([job, step], [step, job], [job, row(T, T, JobID="8", JobIDRaw="8"), step]):
        Run.objects.all().delete()
        load(sacct(*rows))
        assert list(Run.objects.filter(job_id="7").values_list("name", "submit", "start", "end")) == [
            ("träna", T - 50, T, T + 2 * HOUR)
        ]


def test_a_resized_job_keeps_its_short_second_run():
    load(sacct(row(T, T + HOUR, State="RESIZING"), row(T + HOUR, T + HOUR + 36, T + HOUR)))
    assert billed_hours() == pytest.approx(1.01)


def months(**cells):
    """What `sacct --truncate` gives for three ranges of a run of 50 hours, and then the whole run."""
    spans = [(T, T + 30 * HOUR), (T + 30 * HOUR, T + 44 * HOUR), (T + 44 * HOUR, T + 50 * HOUR), (T, T + 50 * HOUR)]
    return [sacct(row(start, end, T - 50, **cells)) for start, end in spans]


@pytest.mark.parametrize("cells", [{}, dict(State="RUNNING"), dict(Submit=None)], ids=str)
@pytest.mark.parametrize("count", [3, 4], ids=["parts", "parts and whole"])
def test_truncated_records_add_up_to_the_run(cells, count):
    for _ in in_every_order(*months(**cells)[:count]):
        assert billed_hours() == 50


def test_truncated_records_add_up_their_suspension_and_keep_the_last_state():
    first = row(T, T + 30 * HOUR, State="RUNNING", ElapsedRaw=29 * HOUR, Suspended="01:00:00")
    last = row(T + 30 * HOUR, T + 50 * HOUR, T - 50, ElapsedRaw=18 * HOUR, Suspended="02:00:00")
    for _ in in_every_order(sacct(first), sacct(last)):
        assert (billed_hours(), stored("state")) == (47, [("COMPLETED",)])


def test_a_start_that_slurm_moved_once_the_nodes_had_booted_is_no_truncation():
    for _ in in_every_order(sacct(running(T, T + 60)), sacct(row(T + 300, T + 300 + HOUR, T - 50))):
        assert billed_hours() == 1


RUNAWAY = sacct(running(T, T + 90 * DAY, Timelimit="1-00:00:00"))


@pytest.mark.parametrize(
    "content",
    [
        RUNAWAY,
        sacct(running(T, T + 90 * DAY, TimelimitRaw=1440)),
        reply(accounted(end=0, time={"submission": T - 50, "start": T, "elapsed": 90 * DAY, "limit": number(1440)})),
    ],
    ids=["Timelimit", "TimelimitRaw", "JSON"],
)
def test_a_runaway_is_billed_to_its_time_limit_marked_and_reported(content):
    for _ in in_every_order(content, sacct(running(T, T + HOUR)), sacct(running(T, T + 80 * DAY))):
        assert (billed_hours(), stored("state", "is_runaway")) == (24, [("UNKNOWN", True)])
    report = Report()
    parse(content, report=report)
    assert report.runaways == 1
    assert "billed for that limit of 24.0 h" in report.notes[0]


def test_a_runaway_in_truncated_records_is_billed_to_its_limit_once():
    first = running(T, T + 30 * DAY, Timelimit="1-00:00:00")
    second = running(T + 30 * DAY, T + 60 * DAY, submit=T - 50, Timelimit="1-00:00:00")
    third = running(T + 60 * DAY, T + 60 * DAY + HOUR, submit=T - 50, Timelimit="1-00:00:00")
    for _ in in_every_order(sacct(first), sacct(second), sacct(third)):
        assert (billed_hours(), stored("is_runaway")) == (24, [(True,)])


@pytest.mark.parametrize(
    ("later", "hours"),
    [
        (sacct(row(T, T + 2 * HOUR)), 2),
        (reply(queued(time_limit=number(1440)), at=T + 3 * DAY), 72),
        (sacct(running(T, T + 5 * DAY, Timelimit="7-00:00:00")), 120),
    ],
    ids=["its real end", "the controller holds it", "a longer limit"],
)
def test_better_knowledge_lifts_the_mark_of_a_runaway(later, hours):
    for _ in in_every_order(RUNAWAY, later):
        assert (billed_hours(), stored("is_runaway")) == (hours, [(False,)])


@pytest.mark.parametrize(
    ("cells", "hours", "is_marked"),
    [
        (running(T, T + 25 * HOUR, Timelimit="1-00:00:00"), 25, False),
        (running(T, T + 90 * DAY, Timelimit="365-00:00:00"), 2160, False),
        (running(T, T + 10 * HOUR, Timelimit="24:00"), 10, False),
        (running(T, T + HOUR, Timelimit="02:00:00", Suspended="9-00:00:00"), 1, False),
        (running(T, T + 90 * DAY, Timelimit="UNLIMITED"), 2160, True),
        (row(T, T + 90 * DAY, Timelimit="1-00:00:00"), 2160, True),
    ],
)
def test_other_long_runs_are_billed_in_full(cells, hours, is_marked):
    load(sacct(cells))
    assert (billed_hours(), stored("is_runaway")) == (hours, [(is_marked,)])
