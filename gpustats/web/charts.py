"""What static/gpustats/charts.js draws, as JSON for a data attribute."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple, TypedDict

import numpy as np
import orjson

from gpustats.accounting import gpu_models
from gpustats.accounting.grid import MEANS, means
from gpustats.accounting.levels import LEVELS
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel
from gpustats.ledger.timelines import DeviceSeries, JobTimeline
from gpustats.lib import times
from gpustats.reports.job_runs import Stretch
from gpustats.reports.usage import DayHours

MOST_DEVICE_LINES = 8  # a job with more devices gets the highest, the mean and the lowest
FEWEST_CHART_DAYS = 30  # where the range has them, so that a short history is not a few huge bars

Series = dict[str, Any]


class Chart(TypedDict):
    """What parts/chart.html shows."""

    title: str
    unit: str
    json: str


class JobChart(NamedTuple):
    title: str
    unit: str
    channel: Channel


JOB_CHARTS = (
    JobChart("Utilization", "%", Channel.UTILIZATION),
    JobChart("Memory", "%", Channel.MEMORY),
    JobChart("Power", "W", Channel.POWER),
    JobChart("Temperature", "°C", Channel.TEMPERATURE),
    JobChart("Tensor activity", "%", Channel.TENSOR),
)


def chart(kind: str, title: str, unit: str, times: Sequence[float], series: list[Series], **more: Any) -> Chart:
    """Returns a chart of the kind "lines", "stack" or "heat". NaN becomes null, which is drawn as a gap."""
    spec = {"kind": kind, "unit": unit, "times": times, "series": series, **more}
    return {"title": title, "unit": unit, "json": orjson.dumps(spec).decode()}


def line(label: str, values: Floats | Sequence[float | None], colour: str = "") -> Series:
    """Returns one series of a chart. Its colour is the name of a CSS variable."""
    return {"label": label, "colour": colour, "values": np.array(values, float).round(2).tolist()}


def by_day(hours_by_day: dict[date, DayHours], start: float) -> Chart | None:
    """Returns a chart with a bar for each day, up to the last one that has any GPU time."""
    if not hours_by_day:
        return None
    last_day = max(hours_by_day)
    padded_start = max(times.day_of(start), last_day - timedelta(days=FEWEST_CHART_DAYS - 1))
    first_day = min(min(hours_by_day), padded_start)
    edges = times.day_edges(times.midnight(first_day), times.midnight(last_day + timedelta(days=1)))
    bars = [hours_by_day.get(times.day_of(midnight), DayHours()) for midnight in edges[:-1]]
    series = [
        line("Busy", [bar.busy for bar in bars], colour="busy"),
        line("Wasted", [bar.wasted for bar in bars], colour="unused"),
        line("Allocated but unmeasured", [bar.unmeasured for bar in bars], colour="unmeasured"),
    ]
    return chart("stack", "By day", "GPU-hours", edges, series, bars=True)


def device_label(series: DeviceSeries) -> str:
    return f"{series.device.node}:{series.device.name}"


def heat_map(timeline: JobTimeline, waits: list[Stretch], runs_elsewhere: list[list[Stretch]]) -> Chart:
    """Returns a row for each device. Its `gaps` explain the times without a value that were not unmeasured."""
    rows = []
    for series, elsewhere in zip(timeline.devices, runs_elsewhere, strict=True):
        row = line(device_label(series), series.values[Channel.UTILIZATION].round())
        row["gaps"] = [_gap(stretch, "waiting", colour="waiting") for stretch in waits]
        row["gaps"] += [_gap(stretch, "not held", colour="free") for stretch in elsewhere]
        rows.append(row)
    title = "Utilization of each GPU"
    return chart("heat", title, "%", timeline.times, rows, step=timeline.step * 60, levels=list(LEVELS))


def _gap(stretch: Stretch, label: str, colour: str) -> dict[str, Any]:
    return {"start": stretch.start, "end": stretch.end, "label": label, "colour": colour}


def job_charts(timeline: JobTimeline) -> list[Chart]:
    """Returns a chart for each channel of which anything is known."""
    values = timeline.values
    mean_of_devices = means(values, axis=0)
    charts = []
    for title, unit, channel in JOB_CHARTS:
        by_device = values[:, channel]
        if np.isnan(by_device).all():
            continue
        if len(by_device) <= MOST_DEVICE_LINES:
            lines = [line(device_label(series), series.values[channel]) for series in timeline.devices]
        else:
            lines = [
                line("Highest GPU", np.fmax.reduce(by_device), colour="muted"),
                line("Mean", mean_of_devices[channel - MEANS], colour="series-0"),
                line("Lowest GPU", np.fmin.reduce(by_device), colour="series-1"),
            ]
        charts.append(chart("lines", title, unit, timeline.times, lines, step=timeline.step * 60))
    return charts


def estimated_tflops(timeline: JobTimeline) -> float | None:
    """Returns the rate of all the job's devices together; None unless each is a known model with tensor activity."""
    values = timeline.values
    tensor_percents = means(values, axis=2)[:, Channel.TENSOR - MEANS]
    tera_operations = 0.0
    for series, tensor_percent in zip(timeline.devices, tensor_percents, strict=True):
        model = gpu_models.find(series.device.model)
        if model is None or model.peak_tflops is None or np.isnan(tensor_percent):
            return None
        tflops = model.peak_tflops * series.device.fraction * tensor_percent / 100
        tera_operations += tflops * series.values[Channel.SEEN].sum()
    seconds_with_any_device = values[:, Channel.SEEN].max(axis=0).sum()
    return float(tera_operations / seconds_with_any_device)
