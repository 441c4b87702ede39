"""Daily rollups change no figure."""

import itertools
from datetime import date
from unittest import mock

import pytest

from gpustats.ledger import job_search, pruning, reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Day, Job, Price, Timeline
from gpustats.ledger.scope import EVERYTHING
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


def figures(scope):
    found = {}
    for start, end in [(None, None), *itertools.combinations(EDGES, 2), (EDGES[2], None)]:
        chosen = JobFilter(start=start, end=end)
        found |= {(start, end, name): value for name, value in totals.overview(scope, chosen).items()}
        for by in ("account", "node", "day"):
            for key, line in totals.usage(scope, chosen, by).items():
                sums = line.amounts._replace(
                    allocations=bool(line.amounts.allocations), priced=bool(line.amounts.priced)
                )
                found |= {
                    (start, end, by, key, name): float(v) for name, v in (sums._asdict() | {"jobs": line.jobs}).items()
                }
    return found


def assert_same_with_and_without():
    with mock.patch.object(rollups, "within", return_value=None):
        without = figures(EVERYTHING)
    assert figures(EVERYTHING) == pytest.approx(without)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.slow
def test_any_range_gives_the_same_figures(settings, zone):
    settings.TIME_ZONE = zone
    rollups.catch_up()
    first, last = rollups.within(0, T + 9 * DAY)
    assert first <= START and last >= T
    assert_same_with_and_without()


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
    rollups.catch_up()
    change()
    assert_same_with_and_without()
    rollups.catch_up()
    assert rollups.within(0, T + 9 * DAY)[1] >= T
    assert_same_with_and_without()


@pytest.mark.slow
def test_two_builders_that_start_from_different_days_leave_no_gap(monkeypatch):
    build = rollups._build

    def let_another_in(*arguments, **options):
        monkeypatch.undo()
        measure("5", "g", START - 3 * DAY, HOUR)
        measure("6", "g", START - 2 * DAY, HOUR)
        rollups.catch_up(budget=0)
        return build(*arguments, **options)

    monkeypatch.setattr(rollups, "_build", let_another_in)  # just after the first day has been chosen
    rollups.catch_up()
    assert_same_with_and_without()


def test_job_that_only_runs_on_keeps_past_days():
    rollups.catch_up()
    built = list(Day.objects.filter(end__lt=T + 2 * DAY).values_list("id", flat=True))
    record("4", START + 2 * DAY, T + 2 * DAY + 60, "f")
    assert list(Day.objects.values_list("id", flat=True)) == built


def test_most_wasteful_come_first_whether_running_or_not():
    for count in (1, 2, 9):
        wanted = list(job_search.ordered(Job.objects.all(), "-wastedGpuHours")[:count])
        assert list(job_search.first(Job.objects.all(), "-wastedGpuHours", count)) == wanted


@pytest.mark.slow
def test_pruning_keeps_totals_and_the_records_of_measured_jobs(settings):
    measure("6", "h", START, HOUR)
    for raw_id in "67":
        record(raw_id, START, START + HOUR, "h", "cpu=1")
    before = jobs(), figures(EVERYTHING)
    settings.KEEP_TIMELINE_DAYS = settings.KEEP_CPU_JOB_DAYS = 1
    pruning.prune()
    assert Timeline.objects.exists(), "jobs still await their review"
    reviews.catch_up()
    pruning.prune()
    assert not Timeline.objects.exists()
    assert sorted(set(SlurmRun.objects.values_list("job_id", flat=True))) == ["1", "2", "4", "6"]
    assert (jobs(), figures(EVERYTHING)) == before
