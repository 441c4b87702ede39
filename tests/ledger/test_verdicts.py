"""No finding or grade covers GPUs or time that were not measured, or slices that Slurm never gave."""

import pytest

from gpustats.accounting import contradictions
from gpustats.accounting.doubts import Doubt
from gpustats.ledger import reviews
from gpustats.ledger.models import Job
from tests.support.cluster import Device, Run, cut, overwrite, publish
from tests.support.ledger import append, gpus, job, record, settle
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import ENERGY, UTIL, freeze, sensor, without

END = T + 3 * HOUR
BLANK = 2147483632


def ran(devices, utilization, memory=70, **options):
    return publish([Run("1", devices, T, END, utilization, memory, **{"watts": None, "all_metrics": False} | options)])


def findings(series):
    """By code. Those that lists show must be the same."""
    settle(series, T, END + HOUR)
    fresh = {finding.code: finding for finding in reviews.findings(Job.objects.get())}
    reviews.catch_up()
    assert {finding.code for finding in reviews.findings(Job.objects.get())} == set(fresh)
    return fresh


def hangs_after_an_hour(gpu, t):
    return 95 * (t < HOUR)


HABITS = {
    "never-used": 0,
    "idle-start": lambda gpu, t: 95 * (t > HOUR),
    "idle-end": hangs_after_an_hour,
    "stalls": lambda gpu, t: 95 * (t % 240 < 120),
    "oversized": 9,
}


@pytest.mark.parametrize("code", HABITS)
def test_node_without_an_exporter_stops_verdicts_on_the_whole_job(code):
    record("1", T, END, nodes="a,b", tres="gres/gpu=2")
    assert list(findings(ran(gpus("a", 2), HABITS[code], memory=6))) == [code]
    assert job("1")["grade"] in ("D", "E")
    record("1", T, END, nodes="a,b", tres="gres/gpu=3")
    assert reviews.findings(Job.objects.get()) == []
    assert (job("1")["grade"], job("1")["gradeReason"]) == (None, Doubt.UNMEASURED_GPUS)


@pytest.mark.parametrize("code", HABITS)
def test_gpu_without_a_valid_reading_stops_them_too(code):
    blind = overwrite(ran(gpus("b"), 90), UTIL, T, END, BLANK)
    assert findings(ran(gpus("a", 3), HABITS[code], memory=6) + blind) == {}
    assert job("1")["gradeReason"] == Doubt.UNMEASURED_GPUS


def test_measured_gpus_are_still_set_against_each_other():
    record("1", T, END, nodes="a,b", tres="gres/gpu=6")
    finding = findings(ran(gpus("a", 4), lambda gpu, t: 90 * (gpu == 0)))["unused-gpus"]
    assert finding.message.startswith("GPUs 1-3 ") and "--gres" not in finding.advice


def test_outage_of_the_whole_job_keeps_its_grade():
    assert findings(cut(ran(gpus("a", 4), 85), T + HOUR, T + 2 * HOUR)) == {}
    assert job("1")["grade"] == "B"


@pytest.mark.parametrize(
    "series",
    [
        cut(ran(gpus("a"), 0), T + HOUR, T + 2 * HOUR),
        cut(ran(gpus("a"), hangs_after_an_hour), T + 2 * HOUR, END),
        cut(ran(gpus("a"), HABITS["idle-start"]), T, T + 1800),
        ran(gpus("a"), hangs_after_an_hour) + cut(ran(gpus("b"), hangs_after_an_hour), T + 2 * HOUR, END),
        ran(gpus("a"), 90) + cut(ran(gpus("b"), 0), T + HOUR, T + 2 * HOUR),
    ],
    ids=["never used", "end", "start", "end of one node", "one GPU unused"],
)
def test_no_verdict_reaches_over_unmeasured_time(series):
    record("1", T, END, nodes="a,b", tres=f"gres/gpu={len({labels['UUID'] for labels, _ in series})}")
    assert findings(series) == {}


def test_idle_end_after_a_freeze_is_only_the_measured_part():
    series = ran(gpus("a"), hangs_after_an_hour) + sensor(
        ENERGY, "1", Device("a", 0), 0, 3 * HOUR, lambda t: 9e9 + 6e4 * t
    )
    finding = findings(freeze(series, HOUR + 60, 2.5 * HOUR))["idle-end"]
    assert finding.gpu_seconds == pytest.approx(1800, abs=60)


def test_running_job_is_idle_at_the_end_though_capture_is_behind_slurm():
    record("1", T, None, seen_at=T + 2 * HOUR + 540)
    series = ran(gpus("a"), hangs_after_an_hour)
    for hour in (T, T + HOUR):
        append(series, hour, hour + HOUR)
    assert [finding.code for finding in reviews.findings(Job.objects.get())] == ["idle-end"]


@pytest.mark.parametrize(("granted", "codes", "grade"), [(1, [], None), (7, ["unused-gpus"], "E")])
def test_slices_that_slurm_never_gave_get_no_verdict(granted, codes, grade):
    record("1", T, END, tres=f"gres/gpu:1g.10gb={granted},gres/gpu={granted}")
    slices = [Device("a", 0, mig=("1g.10gb", instance)) for instance in range(7, 14)]
    assert list(findings(ran(slices, lambda gpu, t: 92 * (gpu == 2)))) == codes
    assert job("1")["grade"] == grade


@pytest.mark.parametrize(("model", "watts"), [("NVIDIA L4", 70), ("NVIDIA H100 80GB HBM3", 260), ("", 380)])
def test_stuck_readings_in_a_stored_timeline_give_no_blame(model, watts, monkeypatch):
    monkeypatch.setattr(contradictions, "stuck_at_zero", lambda devices, device, *_: device < 0)  # as in 0.1.0
    assert findings(without(ran(gpus("a", model=model), 0, watts=watts, all_metrics=True), UTIL)) == {}
    assert job("1")["coveragePct"] == 100
