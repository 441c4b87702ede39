import random
from collections import Counter

import pytest

from gpustats.accounting.findings.kinds import TITLES, Thresholds
from gpustats.ledger import reviews
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job, Timeline
from tests.support.cluster import Run, publish
from tests.support.habits import habit
from tests.support.ledger import append, gpus, record, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T


def three_hours(use, count=1, memory=70, **options):
    return Run("1", gpus("a", count, **options), T, T + 3 * HOUR, use, memory, None)


def findings(*runs, series=None):
    settle(series or publish(runs), T, T + 5 * HOUR)
    reviews.catch_up()
    return {one.code: one for one in reviews.findings(Job.objects.get(raw_id="1"))}


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_each_code_has_95_percent_precision_and_90_percent_recall(seed):
    rng = random.Random(seed)
    codes = [*TITLES] * 20 + [""] * 60
    habits = {
        str(number): habit(code, str(number), T + rng.uniform(0, 1800), rng) for number, code in enumerate(codes, 1)
    }
    settle([one for made in habits.values() for one in made.series], T, T + 5 * HOUR)
    reviews.catch_up()
    right, said = Counter(), Counter()
    for job in Job.objects.all():
        found = reviews.findings(job)
        said.update(one.code for one in found)
        right.update(habits[job.raw_id].codes.intersection(one.code for one in found))
        assert sum(one.gpu_seconds for one in found) <= 1.01 * (job.gpu_seconds - job.busy_seconds)
    for code in TITLES:
        assert right[code] >= 0.9 * 20 and right[code] >= 0.95 * said[code], (code, right[code], said[code])


@pytest.mark.parametrize(
    ("run", "code", "evidence", "advice", "hours"),
    [
        (three_hours(0, 2), "never-used", "All 2 GPUs stayed at 0% for 3 h", "--gres", 6),
        (three_hours(lambda g, t: 92 * (g == 0), 4), "unused-gpus", "GPUs 1-3 stayed at 0% for 3 h", "--gres=gpu:1", 9),
        (three_hours(lambda g, t: 95 * (t > HOUR or 300 < t < 330)), "idle-start", "first 1 h", "--dependency", 1),
        (three_hours(lambda g, t: 95 * (t < 180), 2), "idle-end", "last 2 h 5", "--time", 5.9),
        (three_hours(lambda g, t: 95 * (t % 240 < 120)), "stalls", "50% of the time", "--cpus-per-gpu", 1.5),
        (three_hours(lambda g, t: 95 * (t % 1800 < 120)), "stalls", "again and again", "--cpus-per-gpu", 2.35),
        (three_hours(lambda g, t: 45 if g == 5 else 95, 8), "imbalance", "GPU 5 averaged 45%", "evenly", 1.5),
        (three_hours(9, memory=6), "oversized", "4.7 GiB of 78", "--gres=gpu:1g.10gb:1", 18 / 7),
        (three_hours(9, memory=18), "oversized", "9%", "2g.20gb", 15 / 7),
        (three_hours(9, memory=6, model="NVIDIA L40S"), "oversized", "9%", "T4", 2.25),
    ],
)
def test_finding_gives_evidence_advice_and_cost(run, code, evidence, advice, hours):
    (found,) = findings(run).values()
    assert found.code == code and evidence in found.message and advice in found.advice
    assert found.gpu_seconds / HOUR == pytest.approx(hours, abs=0.06)


@pytest.mark.parametrize(
    "runs",
    [
        [three_hours(lambda g, t: 0 if t < 600 or t % 1800 < 180 else 93, 4)],
        [three_hours(12, memory=80)],
        [three_hours(9, memory=6, mig=("1g.10gb", 9))],
        [Run("1", gpus("a"), T, T + 600, 0)],
        [three_hours(0), Run("2", gpus("a"), T, T + 3 * HOUR, 0)],
        [Run("1", gpus("a"), T, T + HOUR, 40), Run("1", gpus("b"), T + 2 * HOUR, T + 3 * HOUR, 95)],
    ],
    ids=["warm-up and checkpoints", "needs the memory", "smallest slice", "short", "shared", "requeued"],
)
def test_no_finding(runs):
    assert findings(*runs) == {}


def test_two_causes_count_no_hour_twice():
    found = findings(three_hours(lambda g, t: 90 * (g == 0 and t < HOUR), 2))
    assert {code: round(one.gpu_seconds / HOUR) for code, one in found.items()} == {"unused-gpus": 3, "idle-end": 2}


def test_suspended_job_gets_no_verdict():
    record("1", T, T + 3 * HOUR, suspended_seconds=2 * HOUR)
    assert findings(three_hours(lambda g, t: 90 * (t < HOUR))) == {}


def test_counter_stuck_at_zero_under_high_power_is_not_idleness():
    series = publish([Run("1", gpus("a"), T, T + HOUR, 0, watts=380)])
    engine_only = [one for one in series if not one[0]["__name__"].endswith("GPU_UTIL")]
    assert list(findings(series=engine_only)) == ["low-coverage"]


def test_unmeasured_job_has_low_coverage_and_the_filter_finds_it():
    record("1", T, T + HOUR)
    assert list(findings(series=[({"__name__": "DCGM_FI_DEV_GPU_UTIL"}, [])])) == ["low-coverage"]
    counts = [JobFilter(finding=code).apply(Job.objects.all()).count() for code in ("low-coverage", "any")]
    assert counts == [1, 0]


def test_findings_outlive_the_timeline_and_follow_the_thresholds(settings):
    assert list(findings(three_hours(lambda g, t: 95 * (t > 1800)))) == ["idle-start"]
    for minutes, count in ((45, 0), (15, 1)):
        settings.FINDING_THRESHOLDS = Thresholds(edge_minutes=minutes)
        reviews.catch_up()
        assert JobFilter(finding="idle-start").apply(Job.objects.all()).count() == count
    Timeline.objects.all().delete()
    record("1", T, T + 3 * HOUR)
    reviews.catch_up()
    assert [one.code for one in reviews.findings(Job.objects.get())] == ["idle-start"]
    assert reviews.recoverable(Job.objects.all(), "job__user") == [("ana", pytest.approx(1800, abs=90))]


def test_running_job_is_reviewed_again_as_it_grows():
    series = publish([three_hours(lambda g, t: 95 * (t < 1200))])
    for start in range(T, T + HOUR, 1200):
        append(series, start, start + 1200)
        reviews.catch_up()
    assert "has done any real work for the last" in Job.objects.get().findings.get().message
