"""What static/gpustats/charts.js draws, as JSON for a data attribute."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from gpustats.accounting import gpu_models
from gpustats.accounting.grid import MEANS, means
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel
from gpustats.ledger.timelines import DeviceSeries, JobTimeline

MOST_LINES = 8
CHANNELS = (
    ("Utilization", "%", Channel.UTILIZATION),
    ("Memory", "%", Channel.MEMORY),
    ("Power", "W", Channel.POWER),
    ("Temperature", "°C", Channel.TEMPERATURE),
    ("Tensor activity", "%", Channel.TENSOR),
)


def chart(
    kind: str, title: str, unit: str, times: Sequence[float], series: list[dict[str, Any]], **more: Any
) -> dict[str, str]:
    """NaN becomes null, which is drawn as a gap."""
    spec = {"kind": kind, "unit": unit, "times": times, "series": series, **more}
    return {"title": title, "unit": unit, "json": orjson.dumps(spec).decode()}


def line(label: str, values: Floats | Sequence[float | None], colour: str = "") -> dict[str, Any]:
    return {"label": label, "colour": colour, "values": np.array(values, float).round(2).tolist()}


def device_label(series: DeviceSeries) -> str:
    return f"{series.device.node}:{series.device.name}"


def heat_map(timeline: JobTimeline) -> dict[str, str]:
    rows = [line(device_label(one), one.values[Channel.UTILIZATION].round()) for one in timeline.devices]
    return chart("heat", "Utilization of each GPU", "%", timeline.times, rows, step=timeline.step * 60)


def job_charts(timeline: JobTimeline) -> list[dict[str, str]]:
    values, found = timeline.values, []
    overall = means(values, axis=0)
    for title, unit, channel in CHANNELS:
        own = values[:, channel]
        if np.isnan(own).all():
            continue
        if len(own) <= MOST_LINES:
            lines = [line(device_label(one), row) for one, row in zip(timeline.devices, own, strict=True)]
        else:
            lines = [
                line("Highest GPU", np.fmax.reduce(own), "muted"),
                line("Mean", overall[channel - MEANS], "series-0"),
                line("Lowest GPU", np.fmin.reduce(own), "series-1"),
            ]
        found.append(chart("lines", title, unit, timeline.times, lines, step=timeline.step * 60))
    return found


def estimated_tflops(timeline: JobTimeline) -> float | None:
    """Over all the job's devices at once. None unless every one is a known model with tensor activity."""
    work, values = 0.0, timeline.values
    for series, tensor in zip(timeline.devices, means(values, axis=2)[:, Channel.TENSOR - MEANS], strict=True):
        model = gpu_models.find(series.device.model)
        if model is None or model.peak_tflops is None or np.isnan(tensor):
            return None
        work += model.peak_tflops * series.device.fraction * tensor / 100 * series.values[Channel.SEEN].sum()
    return float(work / values[:, Channel.SEEN].max(axis=0).sum())
