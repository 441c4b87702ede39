"""A value is valid live exactly when it is valid once stored."""

import math

import numpy as np
import pytest

from gpustats.accounting.readings import to_readings
from gpustats.accounting.samples import CEILINGS, Metric, valid_value, validated
from gpustats.telemetry import live, probes
from gpustats.telemetry.decoding import Decoder
from gpustats.telemetry.selectors import Filter
from tests.support.ledger import reply_of

LABELS = {"hostname": "a", "gpu_id": "0", "job_id": "1", "card_model": "AMD Instinct MI210"}


def result(**values):
    return [
        {"metric": LABELS | {"__name__": name}, "values": [[moment, str(value)] for moment in (1030, 1060)]}
        for name, value in values.items()
    ]


@pytest.mark.parametrize("metric", Metric)
def test_one_value_is_checked_as_an_array_is(metric):
    values = np.array([math.nan, math.inf, -1, 0, 50, 100, 103, 105, 106, 2 * CEILINGS[metric]], np.float32)
    stored = [None if math.isnan(value) else value for value in validated(metric, values)]
    assert [valid_value(metric, value) for value in values.tolist()] == stored


@pytest.mark.parametrize(
    ("used", "total", "percent"), [(0, 1000, 0), (500, 1000, 50), (1050, 1000, 100), (1060, 1000, None), (0, 0, None)]
)
def test_memory_over_105_percent_is_unknown_live_and_stored(used, total, percent):
    values = {"gpu_gfx_activity": 80, "gpu_used_vram": used, "gpu_total_vram": total}
    (device,) = live.devices(lambda query: result(**values))
    assert (device.utilization, device.memory) == (80, percent)

    decoder = Decoder()
    decoder.add(reply_of(result(**values)), 1000, 1100)
    stored = to_readings(decoder.samples(), 1_000_000).memory[0]
    assert (None if math.isnan(stored) else stored) == percent


@pytest.mark.parametrize(("watts", "valid"), [(0, None), (90, 90)])
def test_doctor_takes_a_power_of_zero_for_a_missing_sensor_as_capture_does(monkeypatch, watts, valid):
    monkeypatch.setattr(probes, "_ask", lambda query: result(gpu_power_usage=watts))
    assert [sample.value for sample in probes.present(Filter())] == [valid]
