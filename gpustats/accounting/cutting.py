"""Cuts a measurement in two at a moment that Slurm names later."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpustats.accounting.measurements import SHARED_SUMS, UNSHARED_SUMS, Measurement, Span
from gpustats.accounting.samples import Floats
from gpustats.accounting.timeline import Channel, Track


def cut(whole: Measurement, moment: float, tracks: list[Track]) -> Measurement:
    """Shortens `whole` to before `moment` and returns the rest. The two add up to what it was.

    The node's timeline says how the sums lay in time; once it is pruned, they are taken to lie evenly.
    """
    edge = round((moment - whole.hour) * 1000)
    spans_before = [(start, min(end, edge), devices) for start, end, devices in whole.spans if start < edge]
    spans_after = [(max(start, edge), end, devices) for start, end, devices in whole.spans if end > edge]
    seen_before = _seconds_by_minute(spans_before)
    seen_after = _seconds_by_minute(spans_after)
    job_ids = whole.job_ids
    tracks = [track for track in tracks if track.job_ids == job_ids and track.device.model == whole.model]

    rest = replace(whole, id=0)
    _divide_sums(whole, rest, seen_before, seen_after, tracks)
    _move_excess_busy_time(whole, to=rest)
    _move_excess_busy_time(rest, to=whole)
    seen = seen_before + seen_after
    for half, spans, seen_in_half in ((whole, spans_before, seen_before), (rest, spans_after, seen_after)):
        _narrow_extremes(half, tracks, _minutes_of_half(seen_in_half, seen))
        half.spans = spans
        half.first = half.hour + min(start for start, _, _ in spans) / 1000
        half.last = half.hour + max(end for _, end, _ in spans) / 1000
    return rest


def _seconds_by_minute(spans: list[Span]) -> Floats:
    """Returns the device-seconds that spans have in each minute of the hour."""
    minute_edges = np.arange(61) * 60_000.0
    seconds = np.zeros(60)
    for start, end, devices in spans:
        seconds += np.diff(np.clip(minute_edges, start, end)) * len(devices) / 1000
    return seconds


def _divide_sums(
    earlier: Measurement, later: Measurement, seen_before: Floats, seen_after: Floats, tracks: list[Track]
) -> None:
    """Divides each sum between two halves, both of which start with all of it."""
    seen = seen_before + seen_after
    even_part = seen_before.sum() / (seen_before.sum() + seen_after.sum())
    part_by_minute = np.divide(seen_before, seen, out=np.zeros(60), where=seen > 0)
    sums_by_minute = _sums_by_minute(tracks)
    part_of_timeline = _part_of_timeline(seen, tracks)
    for name in ("seen_seconds", *UNSHARED_SUMS, *SHARED_SUMS):
        weights = sums_by_minute.get(name, sums_by_minute["gpu_seconds"]) * part_of_timeline
        part = even_part
        if name != "seen_seconds" and weights.sum() > 0:
            part = (weights * part_by_minute).sum() / weights.sum()
        total = getattr(earlier, name)
        before = round(total * part) if name == "readings" else float(total * part)
        setattr(earlier, name, before)
        setattr(later, name, total - before)


def _part_of_timeline(seen: Floats, tracks: list[Track]) -> Floats:
    """Returns how much of each of the timeline's minutes is a measurement's. An earlier cut may have taken some."""
    seen_in_timeline = np.zeros(60)
    for track in tracks:
        seen_in_timeline[_minutes_of_track(track)] += np.nan_to_num(track.values[Channel.SEEN])
    return np.divide(seen, seen_in_timeline, out=np.zeros(60), where=seen_in_timeline > 0)


def _sums_by_minute(tracks: list[Track]) -> dict[str, Floats]:
    """Returns weights that say how a measurement's sums lay over the hour's minutes, by the sum's name."""
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(60))
    sums["gpu_seconds"] = np.zeros(60)  # it stands in for the sums that timelines lack, even with no track
    for track in tracks:
        seen = track.values[Channel.SEEN]
        measured = track.values[Channel.MEASURED]
        memory = track.values[Channel.MEMORY]
        power = track.values[Channel.POWER]
        track_sums = {
            "gpu_seconds": measured,
            "busy_seconds": measured * track.values[Channel.UTILIZATION],
            "idle_seconds": track.values[Channel.IDLE],
            "memory_seconds": seen * (memory >= 0),
            "memory_used_seconds": seen * memory,
            "power_seconds": seen * (power >= 0),
            "joules": seen * power,
        }
        for name, values in track_sums.items():
            sums[name][_minutes_of_track(track)] += np.nan_to_num(values) * track.device.fraction
    return sums


def _minutes_of_track(track: Track) -> slice:
    first = track.first_minute % 60
    return slice(first, first + track.values.shape[1])


def _minutes_of_half(seen_in_half: Floats, seen: Floats) -> NDArray[np.bool_]:
    """Returns a half's minutes. The minute of the cut mixes both halves, so it counts only if there is no other."""
    minutes = seen_in_half > 0
    unmixed = minutes & (seen_in_half == seen)
    return unmixed if unmixed.any() else minutes


def _move_excess_busy_time(half: Measurement, to: Measurement) -> None:
    """Keeps a half from being more than 100% busy, which the timeline's rounding could cause."""
    excess = max(half.busy_seconds - half.gpu_seconds, 0)
    half.busy_seconds -= excess
    to.busy_seconds += excess


def _narrow_extremes(half: Measurement, tracks: list[Track], minutes: NDArray[np.bool_]) -> None:
    """Sets a half's lowest and highest utilization from its minutes.

    Minute means hide single readings, so an extreme stays unless only the other half comes near it.
    """
    if not half.device_seconds:
        half.min_utilization = half.max_utilization = None
        return
    if not tracks:
        return
    utilization = np.concatenate([track.values[Channel.UTILIZATION] for track in tracks])
    is_in_half = np.concatenate([minutes[_minutes_of_track(track)] for track in tracks])
    is_known = ~np.isnan(utilization)
    of_half = utilization[is_in_half & is_known]
    of_whole = utilization[is_known]
    if not len(of_half):
        return
    if of_half.min() > of_whole.min():
        half.min_utilization = float(of_half.min())
    if of_half.max() < of_whole.max():
        half.max_utilization = float(of_half.max())
