import tracemalloc
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.access.callers import Caller
from gpustats.access.models import Grant
from gpustats.ledger import job_search, reviews
from gpustats.ledger.models import Job, Price
from gpustats.ledger.scope import EVERYTHING, Scope
from gpustats.reports import arrays, folded_jobs, slurm_ids
from gpustats.reports.errors import Problem
from jobs.array_tasks import TaskStates
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sacct import load, row, waiting

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
YEAR = 365 * 24 * HOUR
ADMIN = Caller("root", "admin")


def array(array_id=700, scope=EVERYTHING, **options):
    return arrays.summary(arrays.find(scope, array_id, **options), scope)


def task(number, **columns):
    return row(f"700_{number}", 701 + number, **columns)


def measure(*utilizations, **options):
    """Tasks 0, 1 and so on each use a GPU of their own for an hour."""
    devices = ledger.gpus("a", len(utilizations), **options)
    runs = [Run(str(701 + n), [devices[n]], T, T + HOUR, use, watts=None) for n, use in enumerate(utilizations)]
    ledger.settle(publish(runs), T, T + HOUR)


SQUARES = [n * n for n in range(300)]


@pytest.mark.parametrize(
    ("tasks", "count"),
    [
        ("4-9", 6),
        ("0-9%2", 8),  # stale: it still names the two that have run
        ("1-99:7,200", 15),
        (hex(sum(1 << n for n in SQUARES)), 298),
        (",".join(map(str, SQUARES)) + "%5", 298),
    ],
    ids=["range", "stale", "step", "mask", "list"],
)
def test_waiting_tasks_count_once(tasks, count):
    load(task(0), task(1, State="FAILED"), waiting(700, tasks))
    shown = array()
    assert shown["states"] == {"PENDING": count, "COMPLETED": 1, "FAILED": 1}
    assert (shown["tasks"], shown["isCountExact"], shown["isComplete"]) == (count + 2, True, False)


def test_tasks_that_were_submitted_together_are_one_array_however_their_user_is_named():
    load(task(0, User=""), task(1, User="Ana"), waiting(700, "2-3"))
    assert array()["states"] == {"PENDING": 2, "COMPLETED": 2}


def test_a_list_that_slurm_cut_gives_a_least_count():
    load(waiting(700, "1,3,5-6,1..."))
    assert (array()["tasks"], array()["isCountExact"]) == (4, False)


def test_absurd_task_numbers_stay_within_slurms_limit():
    states = TaskStates()
    states.add("7_[0-9999999999:0,9-3]", "PENDING")
    states.add("7_9999999999", "RUNNING")
    assert states.counts() == {"PENDING": 4_000_001, "RUNNING": 1}


def test_an_array_ends_when_its_last_task_does():
    load(task(0, State="REQUEUED"), waiting(700, "1-5"))
    load(waiting(700, "1-5", State="CANCELLED", End=T + HOUR))
    assert (array()["states"], array()["isComplete"]) == ({"CANCELLED": 5, "REQUEUED": 1}, False)
    load(task(0, start=T + 2 * HOUR))
    shown = array()
    assert (shown["states"], shown["isComplete"]) == ({"CANCELLED": 5, "COMPLETED": 1}, True)
    assert shown["totals"]["allocatedGpuHours"] == 2
    assert [shown["totals"][name] for name in ("avgUtilization", "wastedGpuHours", "cost")] == [None] * 3


def test_totals_spread_findings_and_worst_tasks():
    Price.objects.create(since="2000-01-01", per_gpu_hour=2)
    measure(0, 0, 55, 95)
    load(*map(task, range(5)), waiting(700, "5-9"), row(7000), row("70_0", 70))
    reviews.catch_up()
    shown = array()
    for name in ("gpuHours", "wastedGpuHours", "idleGpuHours", "allocatedGpuHours", "cost", "wastedCost", "energyKwh"):
        of_tasks = sum(job[name] or 0 for job in ledger.jobs(array_id=700))
        assert shown["totals"][name] == pytest.approx(of_tasks, abs=1e-4), name
    assert (shown["totals"]["cost"], shown["totals"]["avgUtilization"]) == (10, 37.5)
    spread = shown["utilization"]
    assert (spread["tasks"], spread["min"], spread["median"], spread["max"]) == (4, 0, 27.5, 95)
    assert [band["tasks"] for band in spread["bands"]] == [2, 0, 0, 0, 0, 1, 0, 0, 0, 1]
    assert [(finding["code"], finding["jobs"]) for finding in shown["findings"]] == [("never-used", 2)]
    assert [job["displayId"] for job in shown["worstTasks"]][2:] == ["700_2", "700_3"]


def test_a_cluster_label_does_not_split_an_array():
    measure(50, cluster="prod")
    load(task(0), waiting(700, "1-3"))
    assert set(Job.objects.values_list("cluster", flat=True)) == {"prod", "hpc"}
    assert array()["tasks"] == array(cluster="prod")["tasks"] == array(cluster="hpc")["tasks"] == 4


def test_clusters_reuse_and_rights():
    load(task(0, start=T - YEAR), task(1, start=T - YEAR), task(0), task(0, Cluster="west", User="ben", Account="art"))
    with pytest.raises(Problem) as refusal:
        array()
    assert (refusal.value.status_code, refusal.value.more) == (409, {"clusters": ["hpc", "west"]})
    assert array(cluster="hpc")["tasks"] == array(scope=Scope(user="ana"))["tasks"] == 1
    assert array(scope=Scope(user="lead", accounts=("art",)))["userName"] == "ben"
    assert arrays.summary(Job.objects.earliest("start"))["tasks"] == 2
    with pytest.raises(Problem, match="no such array"):
        array(scope=Scope(user="eve"))


def test_a_leader_gets_only_the_runs_that_their_account_pays_for():
    Price.objects.create(since="2000-01-01", per_gpu_hour=2)
    load(task(0, State="REQUEUED", Account="art"), task(0, start=T + 2 * HOUR, seconds=3 * HOUR), task(1))
    shown = array(scope=Scope(user="lead", accounts=("art",)))
    assert (shown["tasks"], shown["totals"]["allocatedGpuHours"], shown["totals"]["cost"]) == (1, 1, 2)
    Grant.objects.create(user_name="lead", account="art")
    (only_row,), _ = folded_jobs.list_page(Caller("lead", "user"), folded_jobs.ListParams.read({}))
    assert (only_row["array"]["tasks"], only_row["totals"]) == (1, shown["totals"])


def test_what_an_id_means():
    def meaning(slurm_id):
        return [is_array or job.display_id for job, is_array in slurm_ids.meanings(Job.objects.all(), slurm_id)]

    load(task(7, start=T - YEAR), task(0), waiting(700, "5-9"), row("800_3", 800), row("900_0", 900, start=T - YEAR))
    load(row(900))
    assert meaning("700") == meaning("700_7") == meaning("800") == [True]
    assert [meaning(each) for each in ("700_0", "701", "800_3", "900")] == [["700_0"], ["700_0"], ["800_3"], ["900"]]
    assert meaning("700_4") == meaning("5+1") == []


def folded(**query):
    rows, cursor = [], {}
    while True:
        results, after = folded_jobs.list_page(ADMIN, folded_jobs.ListParams.read({"limit": "2"} | query | cursor))
        rows += results
        if not after:
            return rows
        cursor = {"cursor": after.encode()}


def test_folded_lists_page_in_the_order_of_their_rows():
    measure(0, 40, 80, 50)
    load(task(0), task(1, State="FAILED"), task(2), waiting(700, "3-9"), row(704, seconds=2 * HOUR, User="ben"))
    load(task(0, start=T - YEAR), task(1, start=T - YEAR), row(5, start=T + HOUR), row(6, start=T + HOUR))
    reviews.catch_up()
    for ordering in job_search.ORDERINGS:
        rows = folded(ordering=ordering)
        assert sorted(each["displayId"] for each in rows) == ["5", "6", "700", "700", "704"]
        assert folded(ordering=f"-{ordering}") == rows[::-1]
        values = [(each | each["totals"]).get(ordering) for each in rows]
        known = [value for value in values if value is not None]
        assert known == sorted(known), ordering
    largest = folded(ordering="-allocatedGpuHours")[0]
    assert (largest["array"]["tasks"], largest["state"], largest["totals"]["allocatedGpuHours"]) == (10, "PENDING", 3)
    assert [each["array"]["states"] for each in folded(state="FAILED")] == [{"FAILED": 1}]
    assert [each["array"]["tasks"] for each in folded(finding="never-used", ordering="recoverableGpuHours")] == [1]


def test_the_migration_marks_tasks_as_linking_does():
    load(task(0, State="REQUEUED"), task(0, start=T + 2 * HOUR), waiting(700, "1-5"), row(5), row("9+1", 10))
    columns = Job.objects.order_by("id").values_list("array_id", "array_cluster", "array_submit")
    linked = list(columns.all())
    Job.objects.update(array_id=None, array_cluster="", array_submit=None)
    import_module("gpustats.ledger.migrations.0007_arrays_and_needs").mark_array_tasks(apps, None)
    assert list(columns.all()) == linked


def test_a_large_array_takes_no_more_queries_and_little_memory():
    load(*map(task, range(2)), waiting(700, "50000-99999"))
    with CaptureQueriesContext(connection) as few:
        array()
    model = Job.objects.filter(display_id="700_0").values()[0]
    Job.objects.bulk_create(Job(**model | {"id": 10**6 + n, "display_id": f"700_{n}"}) for n in range(2, 3000))
    tracemalloc.start()
    with CaptureQueriesContext(connection) as many:
        assert array()["tasks"] == 53_000
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(many) == len(few) <= 18
    assert peak_bytes < 4e6
