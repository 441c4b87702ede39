import pytest
from django.core.cache import cache

from gpustats.ledger import reviews
from gpustats.ledger.models import Job
from gpustats.ledger.scope import EVERYTHING
from gpustats.reports import advice, arrays, common_findings
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sacct import load, row, waiting

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
# For an hour, it kept 2 of 32 CPUs busy, and peaked at 4 of 256 GiB.
TRES = "cpu=32,gres/gpu=1,mem=256G,node=1"
GREEDY = dict(AllocTRES=TRES, ReqTRES=TRES, TotalCPU="02:00:00", MaxRSS="4G", Timelimit="2-00:00:00")
MEMORY = {"excess-memory": ["--mem=12G"]}  # 2 processes × 4 GiB × 1.5
CPUS = {"excess-cpus": ["--cpus-per-gpu=5"]}  # 2 × 2.5
CPUS_ALONE = {"excess-cpus": ["--cpus-per-gpu=5", "--mem=256G"]}
TIME = {"excess-time": ["--time=02:00:00"]}


@pytest.fixture(autouse=True)
def _no_cached_offers():
    cache.clear()


def advised(raw_id="1"):
    job = Job.objects.get(raw_id=raw_id)
    return [each for each in advice.of_job(job, reviews.findings(job)) if each.finding.code != "low-coverage"]


def lines(raw_id="1"):
    return {finding.code: [line.removeprefix("#SBATCH ") for line in lines] for finding, lines in advised(raw_id)}


def asking(tres):
    return dict(AllocTRES=tres, ReqTRES=tres)


CASES = {
    "greedy": ({}, MEMORY | CPUS | TIME),
    **{state: (dict(State=state), {}) for state in ("FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "OUT_OF_MEMORY")},
    "running": (dict(State="RUNNING", End="Unknown"), {}),
    "short": (dict(End=T + 600), {}),
    "suspended": (dict(Suspended="00:10:00"), {}),
    "accounting off": (dict(TotalCPU="00:00:00", MaxRSS="0"), TIME),
    "no memory figure": (dict(MaxRSS=""), CPUS_ALONE | TIME),
    "work that Slurm did not see": (dict(TotalCPU="00:00:02", MaxRSS="8M"), TIME),
    "many ranks": (dict(TotalCPU="1-06:00:00"), TIME),
    "exclusive": (dict(ReqTRES="cpu=1,gres/gpu=1,mem=256G,node=1"), TIME),
    "exclusive by its line": (dict(SubmitLine="sbatch --exclusive a.sh"), TIME),
    "all memory": (dict(SubmitLine="sbatch --mem=0 a.sh"), {"excess-cpus": ["--cpus-per-gpu=5"]} | TIME),
    "hyperthreads": (dict(asking("cpu=8,gres/gpu=1,mem=16G,node=1"), AllocTRES="cpu=16,gres/gpu=1,mem=32G"), TIME),
    "unlimited": (dict(Timelimit="UNLIMITED"), MEMORY | CPUS),
    "two nodes": (
        dict(asking("cpu=64,gres/gpu=8,mem=512G,node=2"), NodeList="a,b", TotalCPU="08:00:00"),
        {"excess-memory": ["--mem=24G"], "excess-cpus": ["--cpus-per-gpu=3"]} | TIME,
    ),
}


@pytest.mark.parametrize(("columns", "expected"), CASES.values(), ids=CASES)
def test_the_rest_of_the_request(columns, expected):
    load(row(1, **GREEDY | columns))
    assert lines() == expected


def test_a_late_record_brings_advice_and_a_requeue_ends_it():
    load(row(1, **GREEDY | dict(TotalCPU="", MaxRSS="")))
    assert lines() == TIME
    load(row(1, **GREEDY))
    assert lines() == MEMORY | CPUS | TIME
    load(row(1, start=T + 2 * HOUR, **GREEDY))
    assert lines() == {}


def test_what_most_users_have_is_the_sites_default():
    others = dict(asking("cpu=2,gres/gpu=1,mem=16G,node=1"), Timelimit="2-00:00:00")  # 8 GiB a CPU too
    load(row(1, **GREEDY), *(row(10 + n, User=f"user{n}", **others) for n in range(4)))
    assert lines() == CPUS_ALONE


def test_an_array_gets_what_suits_its_largest_task():
    larger = GREEDY | dict(MaxRSS="20G", seconds=4 * HOUR)
    load(row("5_0", 1, **GREEDY), row("5_1", 2, **larger), waiting(5, "2"))
    assert lines() == {}
    load(row("5_2", 5, **GREEDY))
    expected = {"excess-memory": ["--mem=60G"], "excess-time": ["--time=08:00:00"]} | CPUS
    assert lines("1") == lines("2") == expected
    findings = arrays.summary(Job.objects.first())["findings"]
    assert {finding["code"]: finding["jobs"] for finding in findings} == dict.fromkeys(expected, 3)
    load(row("5_3", 3, State="OUT_OF_MEMORY", **GREEDY))
    assert lines() == {}


def measure(*uses, gpus=1, **options):
    devices = ledger.gpus("a", gpus * len(uses))
    runs = [
        Run(str(n + 1), devices[n * gpus :][:gpus], T, T + HOUR, use, watts=None, **options)
        for n, use in enumerate(uses)
    ]
    ledger.settle(publish(runs), T, T + HOUR)


def offering(gres_type, partition, **columns):
    tres = f"cpu=8,gres/gpu=1,gres/gpu:{gres_type}=1,mem=16G,node=1"
    return row(90, **dict(User="ben", Partition=partition, AllocTRES=tres) | columns)


SLICE = "nvidia_h100_1g.10gb"
OFFERS = {
    "a slice": (offering(SLICE, "mig"), ["--partition=mig", f"--gres=gpu:{SLICE}:1"]),
    "in the same partition": (offering("2g.20gb", "gpu"), ["--gres=gpu:2g.20gb:1"]),
    "a card": (offering("l4", "small"), ["--partition=small", "--gres=gpu:l4:1"]),
    "a larger card": (offering("h200", "big"), []),
    "too small a slice": (offering("1g.5gb", "mig"), []),
    "another cluster": (offering(SLICE, "mig", Cluster="west"), []),
    "another group's partition": (offering(SLICE, "art", Account="art"), []),
    "a partition of short jobs": (offering(SLICE, "debug", Timelimit="00:30:00"), []),
    "long ago": (offering(SLICE, "mig", start=T - 2000 * HOUR), []),
}


@pytest.mark.parametrize(("other", "expected"), OFFERS.values(), ids=OFFERS)
def test_a_smaller_gpu_is_one_that_the_cluster_has(other, expected):
    measure(9, memory_pct=6)
    load(row(1, Timelimit="02:00:00"), other)
    assert lines() == {"oversized": expected}
    assert "--gres=" not in advised()[0].finding.advice


def first_gpu_only(gpu, _time):
    return 92 * (gpu == 0)


def test_fewer_gpus_keep_their_type_and_fit_the_other_lines():
    measure(first_gpu_only, gpus=4)
    load(row(1, **GREEDY | asking("cpu=32,gres/gpu=4,gres/gpu:h100=4,mem=256G,node=1")))
    assert lines() == {"unused-gpus": ["--gres=gpu:h100:1"], "excess-memory": ["--mem=24G"]} | CPUS | TIME
    assert sum(finding.gpu_seconds for finding, _ in advised()) == pytest.approx(3 * HOUR, abs=100)


def test_an_array_keeps_its_gpus_if_one_task_uses_them():
    measure(first_gpu_only, 92, gpus=2)
    load(row("5_0", 1, AllocTRES="gres/gpu=2"), row("5_1", 2, AllocTRES="gres/gpu=2"))
    reviews.catch_up()
    assert lines() == {"unused-gpus": []}


@pytest.mark.parametrize(("cpu_time", "expected"), [("01:55:00", {"few-cpus": ["--cpus-per-gpu=4"]}), ("00:30:00", {})])
def test_a_stalling_job_needs_cpus_only_if_they_were_full(cpu_time, expected):
    measure(lambda _gpu, time: 90 * (time // 240 % 2))
    load(row(1, TotalCPU=cpu_time, **asking("cpu=2,gres/gpu=1,mem=16G,node=1")))
    assert lines() == {"stalls": []} | expected


def test_the_three_best_changes(django_assert_max_num_queries):
    measure(0, 0, first_gpu_only, gpus=2)
    load(*(row(n, AllocTRES="gres/gpu=2") for n in (1, 2, 3)), row(4, seconds=3 * HOUR, **GREEDY))
    reviews.catch_up()
    with django_assert_max_num_queries(14):
        best = common_findings.best_changes(EVERYTHING, Job.objects.all(), T, T + HOUR)
    assert [(change["code"], change["jobs"], round(change["gpuHours"]), change["sbatchLines"]) for change in best] == [
        ("never-used", 2, 4, []),
        ("unused-gpus", 1, 1, ["#SBATCH --gres=gpu:1"]),
        ("excess-memory", 1, 0, ["#SBATCH --mem=6G"]),
    ]
    assert common_findings.best_changes(EVERYTHING, Job.objects.all(), T - HOUR, T - 100) == []
