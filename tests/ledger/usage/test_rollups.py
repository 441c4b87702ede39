"""Daily rollups change no figure."""

import itertools
from datetime import date
from unittest import mock

import pytest

from gpustats.ledger import job_search, pruning, reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Day, DayUsage, Job, Price, Timeline
from gpustats.ledger.scope import EVERYTHING, Scope
from gpustats.ledger.usage import rollups, totals
from jobs.models import Run as SlurmRun
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, jobs, record, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T

DAY = 24 * HOUR
START = T - 5 * DAY
EDGES = [None, START + DAY, START + 2 * DAY + 5400, START + 4 * DAY, T + 3 * DAY]


def measure(raw_id, node, start, length, use=50):
    settle(
        publish([Run(raw_id, gpus(node, interval=120), start, start + length, use, all_metrics=False)]),
        start,
        start + length + HOUR,
    )


@pytest.fixture(autouse=True)
def _week(_database):
    Price.objects.create(per_gpu_hour=2, since=date(2020, 1, 1))
    measure("1", "a", START + 22 * HOUR, 4 * HOUR, 10)
    record("1", START + 22 * HOUR, START + 3 * DAY + HOUR, "a,x", "gres/gpu=2")
    record("2", START, START + HOUR, "b", state="REQUEUED", user="ben")
    record("2", START + 3 * DAY, START + 4 * DAY + HOUR, "c", user="ben", account="vision")
    measure("3", "d", START + DAY + 9 * HOUR, HOUR)
    measure("3", "e", START + 4 * DAY + 9 * HOUR, HOUR)
    record("4", START + 2 * DAY, None, "f", seen_at=T + 2 * DAY)


def figures():
    """Every sum of the overview and of usage, over ranges that end in, on and outside the rolled-up days."""
    by_name = {}
    for start, end in [(None, None), *itertools.combinations(EDGES, 2), (EDGES[2], None)]:
        chosen = JobFilter(start=start, end=end)
        for name, value in totals.overview(EVERYTHING, chosen).items():
            by_name[start, end, name] = value
        for by in ("account", "node", "day"):
            for key, line in totals.usage(EVERYTHING, chosen, by).items():
                sums = line.amounts._asdict() | {"jobs": line.jobs}
                for count in ("allocations", "priced"):  # only whether these are 0 has a meaning
                    sums[count] = bool(sums[count])
                for name, value in sums.items():
                    by_name[start, end, by, key, name] = float(value)
    return by_name


def figures_without_rollups():
    with mock.patch.object(rollups, "within", return_value=None):
        return figures()


def roll_up():
    """Builds the rollups, and checks that they cover every day from the first job's to the week's end."""
    rollups.catch_up()
    period = rollups.within(0, T + 9 * DAY)
    assert period, "no day was rolled up"
    assert period.start <= Job.objects.earliest("start").start
    assert period.end >= T
    assert Day.objects.count() == round((period.end - period.start) / DAY)


def test_rolled_up_days_are_read_for_everything_but_not_for_a_scope_or_a_filter():
    def allocated_hours(scope, **filters):
        return totals.usage(scope, JobFilter(**filters), "user")["ben"].amounts.allocated / HOUR

    roll_up()
    assert allocated_hours(EVERYTHING) == 26
    DayUsage.objects.update(allocated=0)
    Day.objects.update(ended_jobs={})
    assert allocated_hours(EVERYTHING) == 0
    assert allocated_hours(EVERYTHING, user="ben") == 26
    assert allocated_hours(Scope(user="ben")) == 26
    assert totals.overview(EVERYTHING, JobFilter())["jobs"] == 0
    assert totals.overview(Scope(user="ana"), JobFilter())["jobs"] == 1


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.slow
def test_any_range_gives_the_same_figures(settings, zone):
    settings.TIME_ZONE = zone
    roll_up()
    assert figures() == pytest.approx(figures_without_rollups())


@pytest.mark.parametrize(
    "change",
    [
        lambda: measure("5", "g", START + DAY, HOUR),
        lambda: measure("5", "g", START - 3 * DAY, HOUR),
        lambda: record("3", START + DAY + 9 * HOUR, START + DAY + 10 * HOUR, "d", account="late"),
        lambda: record("1", START + 22 * HOUR, START + 25 * HOUR, "a,x", "gres/gpu=2"),
        lambda: record("4", START + 2 * DAY, None, "f", seen_at=T + 2 * DAY, account="moved"),
        lambda: record("2", START, START + HOUR, "b", state="REQUEUED", user="ben", account="moved"),
        lambda: settle([], START + 23 * HOUR, START + DAY, overwrite=True),
        lambda: Price.objects.update(per_gpu_hour=3),
    ],
    ids=["samples", "older samples", "owner", "end", "account", "earlier run", "replace", "price"],
)
@pytest.mark.slow
def test_late_change_shows_at_once_and_after_rebuilding(change):
    roll_up()
    before = figures()
    change()
    expected = pytest.approx(figures_without_rollups())
    assert before != expected
    assert figures() == expected
    roll_up()
    assert figures() == expected


@pytest.mark.slow
def test_two_builders_that_start_from_different_days_leave_no_gap(monkeypatch):
    build = rollups._build

    def let_another_in(*arguments, **options):
        monkeypatch.undo()
        measure("5", "g", START - 3 * DAY, HOUR)
        measure("6", "g", START - 2 * DAY, HOUR)
        rollups.catch_up(budget=0)
        assert rollups.within(0, T) == (START - 3 * DAY, START - 2 * DAY)
        return build(*arguments, **options)

    monkeypatch.setattr(rollups, "_build", let_another_in)  # just after the first day has been chosen
    rollups.catch_up()
    assert rollups.within(0, T + 9 * DAY).start == START
    assert figures() == pytest.approx(figures_without_rollups())


def test_job_that_only_runs_on_keeps_past_days():
    roll_up()
    past_days = list(Day.objects.filter(end__lt=T + 2 * DAY).values_list("id", flat=True))
    record("4", START + 2 * DAY, T + 2 * DAY + 60, "f")
    assert list(Day.objects.values_list("id", flat=True)) == past_days


def test_most_wasteful_come_first_whether_running_or_not():
    measure("5", "g", T + DAY, 2 * HOUR, 0)
    record("5", T + DAY, None, "g", seen_at=T + 2 * DAY)
    leaders = job_search.first(Job.objects.all(), "-wastedGpuHours", 2)
    assert [(job.raw_id, job.is_complete) for job in leaders] == [("1", True), ("5", False)]
    for count in (1, 2, 9):
        wanted = list(job_search.ordered(Job.objects.all(), "-wastedGpuHours")[:count])
        assert list(job_search.first(Job.objects.all(), "-wastedGpuHours", count)) == wanted


@pytest.mark.slow
def test_pruning_keeps_totals_and_the_records_of_measured_jobs(settings):
    measure("6", "h", START, HOUR)
    for raw_id in "67":
        record(raw_id, START, START + HOUR, "h", "cpu=1")
    roll_up()
    before = jobs(), figures(), figures_without_rollups()
    settings.KEEP_TIMELINE_DAYS = settings.KEEP_CPU_JOB_DAYS = 1
    pruning.prune()
    assert Timeline.objects.exists(), "jobs still await their review"
    reviews.catch_up()
    pruning.prune()
    assert not Timeline.objects.exists()
    assert sorted(set(SlurmRun.objects.values_list("job_id", flat=True))) == ["1", "2", "4", "6"]
    assert (jobs(), figures(), figures_without_rollups()) == before
