"""Samples and Slurm's records, in either order of arrival."""

import pytest

from gpustats.ledger import capacity, job_search
from gpustats.ledger.linking import changed_runs, relink
from gpustats.ledger.models import Job, Timeline
from jobs.models import Run as SlurmRun
from tests.support.cluster import Run, cut, publish
from tests.support.ledger import append, gpus, hours, job, jobs, record, settle
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T


@pytest.fixture(autouse=True, params=[relink.RAW_IDS_AT_ONCE, 1], ids=["together", "one by one"])
def batch_size(request, monkeypatch):
    monkeypatch.setattr(relink, "RAW_IDS_AT_ONCE", request.param)


@pytest.fixture(params=["slurm first", "samples first", "captured meanwhile"])
def join(request):
    def join(runs, *records, damage=lambda series: series):
        series = damage(publish(runs))

        def capture():
            for start in range(T - HOUR, T + 5 * HOUR, 1200):
                append(series, start, start + 1200)

        def import_all():
            for arguments, fields in records:
                record(*arguments, **fields)

        steps = {
            "slurm first": [import_all, lambda: settle(series, T - HOUR, T + 5 * HOUR)],
            "samples first": [lambda: settle(series, T - HOUR, T + 5 * HOUR), import_all, import_all],
            "captured meanwhile": [import_all, capture],
        }
        for step in steps[request.param]:
            step()

    return join


def slurm(*arguments, **fields):
    return arguments, fields


def test_outage_lowers_coverage_but_not_the_allocation(join):
    runs = [Run("1", gpus("a", 2), T, T + 4 * HOUR, 80)]
    join(
        runs, slurm("1", T, T + 4 * HOUR, "a", "gres/gpu=2"), damage=lambda series: cut(series, T + HOUR, T + 9 * HOUR)
    )
    expect(job("1"), userName="ana", cluster="hpc", allocatedGpuHours=8, coveragePct=25, grade=None, isComplete=True)


def test_unmeasured_gpu_job_is_listed_and_cpu_job_is_not(join):
    join([], slurm("1", T, T + HOUR, "g[1-2]", "gres/gpu=8"), slurm("2", T, T + HOUR, "c1", "cpu=4,gres/gpumem=1"))
    (found,) = jobs()
    expect(found, jobId="1", gpuCount=8, nodeNames=["g1", "g2"], coveragePct=0, avgUtilization=None, energyKwh=None)


def test_stale_mapping_is_charged_to_nobody(join):
    stale = Run("1", gpus("a"), T, T + 4 * HOUR, lambda gpu, t: 90 * (t < 4530), watts=None)
    join([stale], slurm("1", T, T + 4530))
    expect(job("1"), gpuHours=hours(4530 / HOUR), avgUtilization=(90, 0.7), idleGpuHours=hours(0), coveragePct=(100, 1))
    expect(job("1"), minUtilization=90)
    parts = {name: seconds[0] / HOUR for name, seconds in capacity.breakdown([T, T + 4 * HOUR]).items()}
    expect(parts, busy=hours(1.13), unused=hours(0.126), free=hours(2.74), unlabelled=hours(0))


@pytest.mark.parametrize("state", ["NODE_FAIL", "PREEMPTED"])
def test_id_left_behind_by_a_job_that_was_not_requeued_is_stale(join, state):
    join([Run("1", gpus("a"), T, T + 3 * HOUR, 90)], slurm("1", T, T + 1800, state=state))
    expect(job("1"), gpuHours=hours(0.5), isComplete=True)


def test_id_that_comes_back_days_after_the_end_is_not_dropped_as_stale():
    for start in (T - 72 * HOUR, T):
        settle(publish([Run("1", gpus("a"), start, start + 1800, 90)]), start, start + HOUR)
    record("1", T - 72 * HOUR, T - 71 * HOUR)
    assert [(found["userName"], found["gpuHours"]) for found in jobs()] == [("ana", 0.5), ("", 0.5)]


def test_slurms_node_names_match_by_short_name_in_any_case(join):
    join([Run("1", gpus("G1"), T, T + HOUR, 90)], slurm("1", T, T + HOUR, "g1.example.org"))
    expect(job("1"), userName="ana", nodeNames=["g1"], gpuHours=hours(1))


def test_run_whose_end_never_came_is_allocated_until_the_requeue():
    record("1", T, None, seen_at=T + 9 * HOUR)
    record("1", T + 2 * HOUR, T + 3 * HOUR, submit=T + HOUR)
    expect(job("1"), allocatedGpuHours=2)


def test_next_job_does_not_share_with_a_stale_id(join):
    runs = [Run("1", gpus("a"), T, T + 4 * HOUR, 60), Run("2", gpus("a"), T + 5400, T + 3 * HOUR, 60)]
    join(runs, slurm("1", T, T + HOUR), slurm("2", T + 5400, T + 3 * HOUR, user="ben"))
    expect(job("1"), gpuHours=hours(1), isShared=False)
    expect(job("2"), gpuHours=hours(1.5), isShared=False, grade="D", energyKwh=(0.45, 0.005))


def test_shard_that_ends_leaves_its_share_to_the_other(join):
    runs = [Run(raw_id, gpus("a"), T, T + 2 * HOUR, 60) for raw_id in "12"]
    join(runs, slurm("2", T, T + 2 * HOUR, "a", "gres/shard=1"), slurm("1", T, T + 1800, "a", "gres/shard=1"))
    expect(job("1"), gpuHours=hours(0.25), isShared=True, allocatedGpuHours=None)
    expect(job("2"), gpuHours=hours(1.75), isShared=True, coveragePct=(100, 1))


def test_requeue_is_one_job_with_two_runs(join):
    runs = [Run("1", gpus("a"), T, T + 900, 30), Run("1", gpus("a"), T + 1800, T + 2700, 90)]
    join(runs, slurm("1", T, T + 900, state="REQUEUED"), slurm("1", T + 1800, T + 2700, submit=T + 900))
    expect(job("1"), allocatedGpuHours=0.5, gpuHours=hours(0.5), coveragePct=(100, 1), state="COMPLETED")
    assert [run.state for run in job_search.runs_of(Job.objects.get())] == ["REQUEUED", "COMPLETED"]


def test_stale_id_on_the_first_runs_node_is_not_charged_to_the_second(join):
    runs = [
        Run("1", gpus("a"), T, T + 3 * HOUR, lambda g, t: 80 * (t < HOUR)),
        Run("1", gpus("b"), T + HOUR + 120, T + 3 * HOUR, 80),
    ]
    join(runs, slurm("1", T, T + HOUR, state="NODE_FAIL"), slurm("1", T + HOUR + 120, T + 3 * HOUR, "b"))
    expect(job("1"), gpuCount=1, gpuHours=hours(3 - 1 / 30, 2), avgUtilization=(80, 0.5))


def test_earlier_run_that_sacct_hides_stays_with_the_job(join):
    runs = [Run("1", gpus("b"), T, T + HOUR, 30), Run("1", gpus("a"), T + 2 * HOUR, T + 3 * HOUR, 90)]
    join(runs, slurm("1", T + 2 * HOUR, T + 3 * HOUR))
    expect(job("1"), userName="ana", gpuHours=hours(2, 2), allocatedGpuHours=1)


def test_same_id_with_another_owner_is_another_job(join):
    runs = [Run("1", gpus("a"), T, T + 900, 30), Run("1", gpus("a"), T + 1800, T + HOUR, 90)]
    join(runs, slurm("1", T, T + 900), slurm("1", T + 1800, T + HOUR, user="ben"))
    assert [(found["userName"], found["avgUtilization"]) for found in jobs()] == [("ana", 30), ("ben", 90)]


def test_record_that_does_not_overlap_is_not_the_owner(join):
    join([Run("1", gpus("a"), T, T + HOUR, 30)], slurm("1", T - 50 * HOUR, T - 49 * HOUR))
    assert [(found["userName"], found["avgUtilization"]) for found in jobs()] == [("ana", None), ("", 30)]


def test_label_picks_the_cluster_even_where_node_names_are_the_same(join):
    runs = [Run("1", gpus("a", cluster=name), T, T + HOUR, 50) for name in ("east", "west")]
    join(runs, slurm("1", T, T + HOUR, cluster="west"))
    assert [(found["cluster"], found["userName"]) for found in sorted(jobs(), key=lambda j: j["cluster"])] == [
        ("east", ""),
        ("west", "ana"),
    ]


def test_nodes_pick_the_cluster_where_the_label_does_not(join):
    runs = [Run("1", gpus("a", cluster="prod"), T, T + HOUR, 10), Run("1", gpus("b"), T, T + HOUR, 90)]
    join(runs, slurm("1", T, T + HOUR, "a", cluster="east"), slurm("1", T, T + HOUR, "b", cluster="west", user="ben"))
    found = {one["cluster"]: (one["userName"], one["avgUtilization"]) for one in jobs()}
    assert found == {"prod": ("ana", 10), "west": ("ben", 90)}


def test_nodes_match_under_another_label_although_other_nodes_carry_slurms_name(join):
    runs = [Run("1", gpus("a", cluster="prod"), T, T + HOUR, 10), Run("2", gpus("b", cluster="hpc"), T, T + HOUR, 90)]
    join(runs, slurm("1", T, T + HOUR, "a"))
    expect(job("1"), userName="ana", cluster="prod", avgUtilization=10)


def test_unlabelled_twin_id_on_a_node_outside_the_allocation_is_not_charged(join):
    join([Run("1", gpus("a"), T, T + HOUR, 10), Run("1", gpus("z"), T, T + HOUR, 90)], slurm("1", T, T + HOUR, "a"))
    assert {(one["userName"], one["avgUtilization"]) for one in jobs()} == {("ana", 10), ("", 90)}


def test_suspension_is_not_allocated_and_not_graded(join):
    join([Run("1", gpus("a"), T, T + 2 * HOUR, 45)], slurm("1", T, T + 2 * HOUR, suspended_seconds=HOUR))
    expect(job("1"), allocatedGpuHours=1, coveragePct=(100, 1), grade=None)


def test_devices_seen_stand_in_where_slurm_records_no_gpus(join):
    join([Run("1", gpus("a", 2), T, T + HOUR, 45)], slurm("1", T, T + HOUR, "a", "cpu=8"))
    expect(job("1"), allocatedGpuHours=2, userName="ana")


@pytest.mark.parametrize(
    ("tres", "cards"),
    [
        ("gres/gpu:3g.40gb=1,gres/gpu=1", 3 / 7),
        ("gres/gpu:a100_1g.10gb=2,gres/gpu:a100=1", 9 / 7),
        ("gres/gpu:2g.12gb=1", 1 / 2),
        ("gres/gpu:half=1", 1 / 2),
        ("gres/shard=3", 3 / 8),
    ],
)
def test_part_of_a_card_is_allocated_as_that_part(settings, tres, cards):
    record("1", T, T + HOUR, "a", tres)
    settings.GRES_FRACTIONS = {"shard": 1 / 8, "half": 1 / 2}
    changed_runs.catch_up()
    expect(job("1"), allocatedGpuHours=(cards, 1e-5))


def test_running_job_is_allocated_up_to_slurms_last_word():
    record("1", T, None, "a", "gres/gpu=2", seen_at=T + HOUR)
    record("1", T, None, "a", "gres/gpu=2", seen_at=T + 2 * HOUR, change=SlurmRun.Change.STILL_THERE)
    prolonged = job("1")
    expect(prolonged, allocatedGpuHours=4, isComplete=False)
    record("1", T, None, "a", "gres/gpu=2", seen_at=T + 2 * HOUR)
    assert job("1") == prolonged


def test_waiting_job_keeps_its_id_when_it_starts():
    record("1", None, None, "", "", submit=T - 60, seen_at=T, state="PENDING", req_tres="gres/gpu=4")
    waiting = job("1")
    expect(waiting, gpuCount=4, allocatedGpuHours=None, coveragePct=None)
    settle(publish([Run("1", gpus("a"), T, T + HOUR, 45)]), T, T + HOUR)
    ownerless = jobs()[-1]["id"]
    record("1", T, None, submit=T - 60, seen_at=T + HOUR)
    expect(job("1"), id=waiting["id"], avgUtilization=45)
    assert job_search.by_our_id(Job.objects.all(), ownerless).id == waiting["id"]


def test_corrected_end_gives_time_back_even_after_timelines_are_pruned():
    settle(publish([Run("1", gpus("a"), T, T + HOUR, 45)]), T, T + 2 * HOUR)
    Timeline.objects.all().delete()
    record("1", T, T + 900)
    expect(job("1"), gpuHours=hours(0.25))
    record("1", T, T + HOUR)
    expect(job("1"), gpuHours=(1, 1e-6), avgUtilization=45)
