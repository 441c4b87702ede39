"""Cuts a measurement in two at a moment that Slurm names later."""

from dataclasses import replace

import numpy as np

from gpustats.accounting.measurements import SHARED_SUMS, UNSHARED_SUMS, Measurement, Span
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track


def cut(whole: Measurement, moment: float, tracks: list[Track]) -> Measurement:
    """Shortens `whole` to before `moment` and returns the rest. The two add up to what it was.

    The node's timeline says how the sums lay in time; once it is pruned, they are taken to lie evenly.
    """
    edge = round((moment - whole.hour) * 1000)
    before = [(start, min(end, edge), names) for start, end, names in whole.spans if start < edge]
    after = [(max(start, edge), end, names) for start, end, names in whole.spans if end > edge]
    minutes_before, minutes_after = _seconds_by_minute(before), _seconds_by_minute(after)
    evenly = minutes_before.sum() / (minutes_before.sum() + minutes_after.sum())
    seen = minutes_before + minutes_after
    part_before = np.divide(minutes_before, seen, out=np.zeros(60), where=seen > 0)

    job_ids = whole.job_ids
    own = [track for track in tracks if track.job_ids == job_ids and track.device.model == whole.model]
    shapes = _shapes(own)
    rest = replace(whole, id=0)
    for name in ("seen_seconds", *UNSHARED_SUMS, *SHARED_SUMS):
        shape = shapes.get(name, shapes["gpu_seconds"]) * (seen > 0)
        part = (shape * part_before).sum() / shape.sum() if shape.sum() > 0 and name != "seen_seconds" else evenly
        total = getattr(whole, name)
        setattr(whole, name, round(total * part) if name == "readings" else float(total * part))
        setattr(rest, name, total - getattr(whole, name))
    for one, other, spans, minutes in ((whole, rest, before, minutes_before), (rest, whole, after, minutes_after)):
        _keep_within_time(one, other)
        alone = (minutes > 0) & (minutes == seen)  # the minute of the cut mixes both halves
        _narrow_extremes(one, own, alone if alone.any() else minutes > 0)
        one.spans = spans
        one.first, one.last = one.hour + min(s[0] for s in spans) / 1000, one.hour + max(s[1] for s in spans) / 1000
    return rest


def _seconds_by_minute(spans: list[Span]) -> Floats:
    edges, seconds = np.arange(61) * 60_000.0, np.zeros(60)
    for start, end, names in spans:
        seconds += np.diff(np.clip(edges, start, end)) * len(names) / 1000
    return seconds


def _shapes(tracks: list[Track]) -> dict[str, Floats]:
    names = ("gpu_seconds", "busy_seconds", "idle_seconds", "memory_seconds", "memory_used_seconds")
    shapes = np.zeros((len(names) + 2, 60))
    for track in tracks:
        seen, measured, idle, use, memory, power, *_ = track.values
        rows = [measured, measured * use, idle, seen * (memory >= 0), seen * memory, seen * (power >= 0), seen * power]
        shapes[:, track.first_minute % 60 :][:, : len(seen)] += np.nan_to_num(rows) * track.device.fraction
    return dict(zip((*names, "power_seconds", "joules"), shapes, strict=True))


def _keep_within_time(one: Measurement, other: Measurement) -> None:
    """The timeline is rounded, which could leave a half more than 100% busy."""
    excess = max(one.busy_seconds - one.gpu_seconds, 0)
    one.busy_seconds -= excess
    other.busy_seconds += excess


def _narrow_extremes(one: Measurement, tracks: list[Track], minutes: np.ndarray) -> None:
    """Minute means hide single readings, so an extreme stays unless only the other half comes near it."""
    use = [track.values[Channel.UTILIZATION] for track in tracks]
    inside = [minutes[track.first_minute % 60 :][: track.values.shape[1]] for track in tracks]
    if not one.device_seconds:
        one.min_utilization = one.max_utilization = None
    elif use:
        values, chosen = np.concatenate(use), np.concatenate(inside)
        own, every = values[chosen & ~np.isnan(values)], values[~np.isnan(values)]
        if len(own) and own.min() > every.min():
            one.min_utilization = float(own.min())
        if len(own) and own.max() < every.max():
            one.max_utilization = float(own.max())
