"""Readings that a card's other sensors contradict are unmeasured."""

import pytest

from gpustats.telemetry import live
from tests.support.cluster import Device, Run, publish
from tests.support.ledger import capture_by_minute, job, settle, window
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import ENERGY, POWER, UTIL, freeze, sensor, without

CARD = Device("a", 0)


def card(utilization, energy=lambda t: 9e12 + 60_000 * t, device=CARD, job_id="1", hours=2):
    series = publish([Run(job_id, [device], T, T + hours * HOUR, utilization, watts=None)])
    return series + (sensor(ENERGY, job_id, device, 0, hours * HOUR, energy) if energy else [])


def settled(series):
    settle(series, T, T + 2 * HOUR)
    return job("1")


@pytest.mark.parametrize("utilization", [0, 90])
def test_frozen_exporter_is_unmeasured_after_five_minutes(utilization):
    measured = 1 + 5 / 60
    figures = settled(freeze(card(utilization), 1800, 5400))
    expect(figures, gpuHours=(measured, 0.02), coveragePct=(50 * measured, 1))
    expect(figures, energyKwh=(measured * (60 + 3 * utilization) / 1000, 0.01))


@pytest.mark.parametrize(
    "series",
    [
        card(0),
        card(0, energy=None),
        card(0, energy=lambda t: 0),
        card(0, energy=lambda t: 9223372036854775794),
        card(lambda gpu, t: t // 30 % 2 * 50, energy=lambda t: 9e9),
        card(0, energy=lambda t: 9e9 + 60_000 * (t // 300 * 300), device=Device("a", 0, interval=15)),
    ],
    ids=["steady and idle", "no counter", "counter at 0", "blank counter", "stuck counter", "slow refresh"],
)
def test_what_is_no_freeze(series):
    expect(settled(series), gpuHours=(2, 0.01))


def test_one_instance_that_moves_shows_that_the_card_is_not_frozen():
    quiet = card(0, lambda t: 9e9, Device("a", 0, mig=("3g.40gb", 1)))
    lively = card(lambda gpu, t: t // 30 % 2 * 50, lambda t: 9e9, Device("a", 0, mig=("3g.40gb", 2)), "2")
    expect(settled(without(quiet + lively, POWER)), coveragePct=100)


@pytest.mark.parametrize("interval", [10, 30, 120])
def test_capture_and_backfill_agree_on_a_freeze_that_crosses_the_hour(interval):
    series = freeze(card(70, device=Device("a", 0, interval=interval)), HOUR - 200, HOUR + 700)
    settle(series, T, T + HOUR)
    capture_by_minute(series, T + HOUR, T + HOUR + 900)
    captured = job("1")["gpuHours"]
    at_once = [window(series, T, T + HOUR), window(series, T + HOUR, T + HOUR + 900)]
    seconds = sum(measurement.gpu_seconds for part in at_once for measurement in part.measurements)
    assert captured == pytest.approx(seconds / HOUR, abs=1e-5)
    assert seconds == pytest.approx(HOUR + 310, abs=2 * interval)


def engine_at_zero(model, watts, **options):
    return without(publish([Run("1", [Device("a", 0, model=model, **options)], T, T + HOUR, 0, watts=watts)]), UTIL)


def amd(**values):
    labels = {"hostname": "a", "gpu_id": "0", "job_id": "1", "card_model": "AMD Instinct MI210"}
    return [(labels | {"__name__": name}, [(T + 30 * n, value) for n in range(120)]) for name, value in values.items()]


@pytest.mark.parametrize(
    "series",
    [
        engine_at_zero("NVIDIA L4", 70),
        engine_at_zero("NVIDIA H100 80GB HBM3", 640),
        amd(gpu_gfx_activity=0, gpu_power_usage=285),
    ],
    ids=["small card", "large card", "AMD"],
)
def test_no_activity_at_most_of_the_rated_power_is_unmeasured(series):
    figures = settled(series)
    expect(figures, gpuHours=0, idleGpuHours=None, grade=None)
    assert figures["energyKwh"] > 0


@pytest.mark.parametrize(
    "series",
    [
        engine_at_zero("NVIDIA L4", 28),
        engine_at_zero("NVIDIA B200", 240),
        engine_at_zero("NVIDIA H100 80GB HBM3", 640, mig=("1g.10gb", 9)),
        amd(gpu_gfx_activity=0, gpu_power_usage=45),
    ],
    ids=["small card at rest", "large card at rest", "instance beside busy ones", "AMD at rest"],
)
def test_no_activity_is_idle_where_power_does_not_contradict_it(series):
    expect(settled(series), avgUtilization=0, coveragePct=100)


def test_power_of_zero_is_unknown():
    expect(settled(amd(gpu_gfx_activity=97, gpu_power_usage=0)), avgUtilization=97, energyKwh=None)


@pytest.mark.parametrize(
    ("series", "utilization"),
    [
        (engine_at_zero("NVIDIA L4", 70), None),
        (engine_at_zero("NVIDIA L4", 28), 0),
        (amd(gpu_gfx_activity=0, gpu_power_usage=285), None),
    ],
    ids=["stuck", "at rest", "AMD"],
)
def test_live_figures_leave_out_a_stuck_counter(series, utilization):
    result = [{"metric": dict(labels), "value": [samples[0][0], str(samples[0][1])]} for labels, samples in series]
    (device,) = live.devices(lambda query: result)
    assert (device.job_ids, device.utilization) == (["1"], utilization)
