"""Daily rollups change no figure."""

import itertools
from datetime import date
from unittest import mock

import pytest
from django.core.management import call_command

from gpustats.ledger import job_search, lock, pruning, reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Day, DayUsage, Job, OwnerUsage, Price, Timeline
from gpustats.ledger.scope import EVERYTHING, Scope
from gpustats.ledger.usage import account_days, day_rows, departments, rollups, totals
from gpustats.ledger.usage.day_rows import ROLLED_UP
from gpustats.lib import times
from jobs import accounts
from jobs.models import Run as SlurmRun
from tests.support.cluster import Run, publish
from tests.support.ledger import append, gpus, jobs, record, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T

DAY = 24 * HOUR
START = T - 5 * DAY
EDGES = [None, START + DAY, START + 2 * DAY + 5400, START + 4 * DAY, T + 3 * DAY]
RANGES = [(None, None), *itertools.combinations(EDGES, 2), (EDGES[2], None)]
QUESTIONS = [
    (EVERYTHING, {}),
    (EVERYTHING, {"cluster": "lab"}),
    (EVERYTHING, {"account": "PHYSICS"}),
    (EVERYTHING, {"partition": "gpu", "user": ("ana", "ben")}),
    (Scope(user="ben"), {}),
    (Scope(user="ben"), {"user": "ana"}),
    (Scope(user="cy", accounts=("vision",)), {}),
    (Scope(user="cy", accounts=("physics", "vision")), {"cluster": "hpc"}),
    (Scope(accounts=("physics",)), {}),
]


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
    record("8", START + HOUR, START + 3 * DAY + HOUR, "i", user="cy", account="optics", cluster="lab")
    record("9", START + DAY + HOUR, None, "j", seen_at=T + DAY, suspended_seconds=9 * HOUR, account="vision")


def sums_of(line):
    sums = line.amounts._asdict() | {"jobs": line.jobs}
    for count in ("allocations", "priced"):  # only whether these are 0 has a meaning
        sums[count] = bool(sums[count])
    return sums


def figures(ranges=(RANGES[0], RANGES[-1]), questions=(QUESTIONS[0], QUESTIONS[6]), keys=("account", "node", "day")):
    """Every sum of the overview, of usage and of accounts' days."""
    sums_by_question = {}
    for start, end in ranges:
        sums_by_question[start, end] = totals.overview(EVERYTHING, JobFilter(start=start, end=end))
        for account, days in account_days.billed_by_day(None, start or START - 9 * DAY, end or T + 9 * DAY).items():
            for day, billed in days.items():
                sums_by_question[start, end, account, day] = billed._replace(priced=bool(billed.priced))._asdict()
        for (scope, filters), by in itertools.product(questions, keys):
            chosen = JobFilter(start=start, end=end, **filters)
            lines = departments.usage(scope, chosen) if by == "department" else totals.usage(scope, chosen, by)
            for key, line in lines.items():
                sums_by_question[scope, chosen, by, key] = sums_of(line)
    return {(asked, name): float(value) for asked, sums in sums_by_question.items() for name, value in sums.items()}


def figures_without_rollups(**options):
    with mock.patch.object(rollups, "within", return_value=[]):
        return figures(**options)


def roll_up():
    """Builds the rollups, and checks that they cover every day from the first job's to the week's end."""
    rollups.catch_up()
    (period,) = rollups.within(0, T + 9 * DAY)
    assert period.start <= Job.objects.earliest("start").start
    assert period.end >= T


def days_lacking():
    """Returns the days of the week that are not rolled up, counted from its start."""
    return [day for day in range(5) if not rollups.within(START + day * DAY, START + (day + 1) * DAY)]


@pytest.mark.parametrize(
    ("scope", "filters", "table"),
    [
        (EVERYTHING, {}, DayUsage),
        (EVERYTHING, {"cluster": "hpc"}, DayUsage),
        (EVERYTHING, {"account": ("physics", "vision")}, OwnerUsage),
        (Scope(user="ben"), {}, OwnerUsage),
        (Scope(user="cy", accounts=("physics", "vision")), {}, OwnerUsage),
    ],
)
def test_usage_is_read_from_rollups(scope, filters, table):
    def allocated_hours():
        return totals.usage(scope, JobFilter(**filters), "user")["ben"].amounts.allocated / HOUR

    roll_up()
    assert allocated_hours() == 26
    table.objects.update(allocated=0)
    assert allocated_hours() == 0


def test_overview_of_everything_is_read_from_rollups():
    roll_up()
    Day.objects.update(ended_jobs={})
    assert totals.overview(EVERYTHING, JobFilter())["jobs"] == 0
    assert totals.overview(Scope(user="ana"), JobFilter())["jobs"] == 1


@pytest.mark.parametrize("lacking", [(), (1, 3), (0, 2)])
@pytest.mark.slow
def test_any_caller_filter_and_key_gives_the_same_figures_whichever_days_are_lacking(lacking, monkeypatch):
    monkeypatch.setattr(accounts.Tree, "department_of", lambda tree, account: "science")
    roll_up()
    Day.objects.filter(start__in=[START + day * DAY for day in lacking]).delete()
    options = {"ranges": [(START + 1800, T + DAY + 1800)], "questions": QUESTIONS, "keys": [*ROLLED_UP, "department"]}
    assert figures(**options) == pytest.approx(figures_without_rollups(**options))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.slow
def test_any_range_gives_the_same_figures(settings, zone):
    settings.TIME_ZONE = zone
    roll_up()
    assert figures(ranges=RANGES) == pytest.approx(figures_without_rollups(ranges=RANGES))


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
        lambda: Price.objects.all().delete(),
        lambda: settle([], START + DAY + 9 * HOUR, START + DAY + 10 * HOUR, overwrite=True),
        lambda: measure("4", "z", START + 3 * DAY, HOUR),
        lambda: record("8", START + 4 * DAY, T, "i", user="cy", account="vision", cluster="lab"),
        lambda: record("9", START + DAY + HOUR, None, "j", seen_at=T + 2 * DAY, suspended_seconds=60, account="vision"),
        lambda: record("9", START + DAY + HOUR, T + DAY, "j", suspended_seconds=HOUR, account="vision"),
        lambda: record("4", START + 2 * DAY, None, "f", seen_at=T + 2 * DAY, suspended_seconds=HOUR),
    ],
    ids=[
        "samples",
        "older samples",
        "owner",
        "end",
        "account",
        "earlier run",
        "replace",
        "price",
        "no price",
        "first day",
        "new node",
        "new run",
        "suspended again",
        "suspended ends",
        "first suspension",
    ],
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
def test_first_day_of_a_job_that_loses_it_is_its_next():
    measure("5", "g", START + 23 * HOUR, 2 * HOUR)
    roll_up()
    settle([], START + 23 * HOUR, START + DAY - 1, overwrite=True)
    assert figures() == pytest.approx(figures_without_rollups())


def test_capture_that_catches_up_on_a_rolled_up_day_shows():
    start = START + 2 * DAY + 5 * HOUR
    series = publish([Run("4", gpus("f"), start, start + HOUR, 50, all_metrics=False)])
    append(series, start, start + 1800)
    roll_up()
    append(series, start + 1800, start + 2400)
    assert figures() == pytest.approx(figures_without_rollups())


@pytest.mark.parametrize(
    ("change", "days"),
    [
        (lambda: record("5", START + DAY + HOUR, START + DAY + 2 * HOUR), [1]),
        (lambda: record("5", START + DAY + HOUR, START + 2 * DAY + HOUR), [1, 2]),
        (lambda: Price.objects.create(per_gpu_hour=3, since=date(2099, 1, 1)), []),
        (lambda: Price.objects.create(per_gpu_hour=3, since=times.day_of(START + 3 * DAY)), [3, 4]),
        (
            lambda: record(
                "9", START + DAY + HOUR, None, "j", seen_at=T + DAY + 60, suspended_seconds=9 * HOUR, account="vision"
            ),
            [],
        ),
    ],
    ids=["late record", "over midnight", "future price", "past price", "once suspended"],
)
def test_change_redoes_only_the_days_that_it_touches(change, days):
    roll_up()
    change()
    assert days_lacking() == days


def test_import_builds_again_the_days_that_it_drops_and_no_others(tmp_path):
    roll_up()
    Day.objects.filter(start=START).delete()
    start = START + 2 * DAY + 23 * HOUR
    (tmp_path / "jobs.txt").write_text(
        "JobID|JobIDRaw|Cluster|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES\n"
        f"70|70|hpc|ana|physics|gpu|COMPLETED|{start}|{start}|{start + 2 * HOUR}|z|gres/gpu=3\n"
    )
    before = figures()
    call_command("import_jobs", str(tmp_path / "jobs.txt"))
    assert days_lacking() == [0]
    assert before != figures() == pytest.approx(figures_without_rollups())


def test_first_price_keeps_the_days_before_it():
    Price.objects.all().delete()
    roll_up()
    Price.objects.create(per_gpu_hour=3, since=date(2099, 1, 1))
    assert days_lacking() == []
    assert figures() == pytest.approx(figures_without_rollups())


def test_user_who_is_forgotten_is_in_no_row_and_no_figure_changes():
    roll_up()
    before = figures()
    with lock.writing():
        rollups.forget_user("ben")
    assert "ben" not in str([*DayUsage.objects.values(), *OwnerUsage.objects.values()])
    assert days_lacking() == [0, 3, 4]
    assert figures() == pytest.approx(before)


def test_day_that_changes_while_it_is_built_is_not_stored(monkeypatch):
    of_day = day_rows.of_day

    def change_meanwhile(*arguments):
        rows = of_day(*arguments)
        record("5", START + HOUR, START + 2 * HOUR)
        return rows

    monkeypatch.setattr(day_rows, "of_day", change_meanwhile)
    rollups.catch_up()
    assert days_lacking() == [0, 1, 2, 3, 4]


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
    assert sorted(set(SlurmRun.objects.values_list("job_id", flat=True))) == ["1", "2", "4", "6", "8", "9"]
    assert (jobs(), figures(), figures_without_rollups()) == before
