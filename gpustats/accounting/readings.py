"""Turns the samples of many series into one sequence of readings per device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustats.accounting import contradictions
from gpustats.accounting.devices import Device
from gpustats.accounting.intervals import Intervals, find_intervals
from gpustats.accounting.samples import Column, Floats, Ints, Mask, Metric, Samples, validated, validated_memory_total
from gpustats.accounting.step_functions import AFTER_ALL_KEYS, Steps, firsts, hold_ends, owner_of, time_of, to_keys
from gpustats.accounting.xids import Reporting, Xid, XidSamples, find_xids

USE = (Metric.UTILIZATION, Metric.ENGINE)
# MIG instances repeat these, or leave them to the parent.
OF_THE_CARD = (Metric.POWER, Metric.TEMPERATURE, Metric.ENERGY)
STALE_MARKER = -1  # in place of a job's number


class TrackKey(NamedTuple):
    """A device, and the job ids that were on it together."""

    device: Device
    job_ids: tuple[str, ...]


@dataclass(frozen=True)
class Readings:
    """Parallel arrays, in device and time order. Times are milliseconds after `origin`; NaN is unknown."""

    origin: int
    devices: list[Device]
    card_of_device: Ints
    tracks: list[TrackKey]
    track: Ints  # an index into `tracks`
    device: Ints  # an index into `devices`
    start: Ints
    end: Ints
    utilization: Floats
    from_engine: Mask
    memory: Floats
    memory_mib: Floats
    power: Floats
    temperature: Floats
    tensor: Floats
    may_be_frozen: Mask  # only earlier samples could tell
    xids: list[Xid]
    intervals: Intervals
    longest_interval: float
    interval_unknown: bool


@dataclass(frozen=True)
class _Numbering:
    """Numbers the devices, cards and job ids, so that arrays can refer to them."""

    devices: list[Device]
    job_ids: list[str]  # number 0 is "", for no job
    card_of_device: Ints
    device_of_source: Ints
    job_of_source: Ints


@dataclass(frozen=True)
class _Periods:
    """When each reading starts and ends, as keys of its device, and which track it is on."""

    start_keys: Ints
    end_keys: Ints
    track: Ints
    tracks: list[TrackKey]


@dataclass(frozen=True)
class _Sensors:
    """Looks up any metric's valid value at the start of each reading."""

    samples: Samples
    numbering: _Numbering
    intervals: Intervals
    origin: int
    device_keys: Ints
    card_keys: Ints

    def read(self, metric: Metric) -> Floats:
        column = self.samples.column(metric)
        owner_of_source = self.numbering.device_of_source
        reading_keys = self.device_keys
        if metric in OF_THE_CARD:
            owner_of_source = self.numbering.card_of_device[owner_of_source]
            reading_keys = self.card_keys
        sample_keys = to_keys(owner_of_source[column.source], column.time - self.origin)
        interval = self.intervals.at(_source_keys(column, self.origin))
        return Steps.of(sample_keys, validated(metric, column.value), interval).at(reading_keys)


def to_readings(samples: Samples, origin: int) -> Readings:
    """Returns every device's readings. `origin` is in milliseconds since the epoch, and before every sample."""
    numbering = _number(samples)

    # First, when each reading holds, and for which jobs.
    timing_samples, names_job = _timing_samples(samples, numbering)
    intervals = find_intervals(_source_keys(timing_samples, origin), numbering.device_of_source)
    job_samples = timing_samples.where(names_job[timing_samples.source])
    job_intervals = intervals.at(_source_keys(job_samples, origin))
    periods = _periods(job_samples, job_intervals, numbering, origin)
    device = owner_of(periods.start_keys)
    reporting = Reporting(device, time_of(periods.start_keys), time_of(periods.end_keys))

    # Then, what the sensors said as it started.
    card_keys = to_keys(numbering.card_of_device[device], reporting.start)
    sensors = _Sensors(samples, numbering, intervals, origin, periods.start_keys, card_keys)
    is_mig = np.array([each.is_mig for each in numbering.devices])[device]
    utilization, from_engine = _utilization(sensors, is_mig)
    memory, memory_mib = _memory(sensors)
    power = sensors.read(Metric.POWER)
    temperature = sensors.read(Metric.TEMPERATURE)
    tensor = sensors.read(Metric.TENSOR)

    # Last, what other sensors contradict becomes unknown.
    may_be_frozen = _blank_frozen(sensors, periods, [utilization, memory, power, temperature, tensor])
    is_stuck = contradictions.stuck_at_zero(numbering.devices, device, utilization, from_engine, power)
    utilization[is_stuck] = np.nan
    tensor[is_stuck] = np.nan  # the profiling counters stick together

    xid_samples = _xid_samples(samples.column(Metric.XID), numbering.device_of_source, intervals, origin)
    return Readings(
        origin=origin,
        devices=numbering.devices,
        card_of_device=numbering.card_of_device,
        tracks=periods.tracks,
        track=periods.track,
        device=device,
        start=reporting.start,
        end=reporting.end,
        utilization=utilization,
        from_engine=from_engine,
        memory=memory,
        memory_mib=memory_mib,
        power=power,
        temperature=temperature,
        tensor=tensor,
        may_be_frozen=may_be_frozen,
        xids=find_xids(xid_samples, reporting, numbering.devices, numbering.card_of_device, origin),
        intervals=intervals,
        longest_interval=float(job_intervals.max(initial=0)) / 1000,
        interval_unknown=bool(intervals.is_guessed[job_samples.source].any()),
    )


def _number(samples: Samples) -> _Numbering:
    devices = sorted({source.device for source in samples.sources}, key=lambda device: (device.order, device))
    job_ids = sorted({source.job_id for source in samples.sources} | {""})
    cards = dict.fromkeys(device.card for device in devices)
    device_numbers = {device: number for number, device in enumerate(devices)}
    job_numbers = {job_id: number for number, job_id in enumerate(job_ids)}
    card_numbers = {card: number for number, card in enumerate(cards)}
    return _Numbering(
        devices=devices,
        job_ids=job_ids,
        card_of_device=np.array([card_numbers[device.card] for device in devices]),
        device_of_source=np.array([device_numbers[source.device] for source in samples.sources]),
        job_of_source=np.array([job_numbers[source.job_id] for source in samples.sources]),
    )


def _source_keys(column: Column, origin: int) -> Ints:
    return to_keys(column.source.astype(np.int64), column.time - origin)


def _timing_samples(samples: Samples, numbering: _Numbering) -> tuple[Column, Mask]:
    """Returns the samples that show each source's interval, and marks the sources that say which job is on a device.

    Utilization series do both. Other metrics stand in where there are none, so that the job is known, if unmeasured.
    """
    utilization = Column.join([samples.column(metric) for metric in USE])
    # NaN does not count, as it may be only VictoriaMetrics's staleness marker.
    sources_with_values = utilization.source[~np.isnan(utilization.value)]
    has_utilization = np.bincount(sources_with_values, minlength=len(samples.sources)) > 0
    if has_utilization.all():
        return utilization, has_utilization
    stand_ins = [column.where(~has_utilization[column.source]) for column in samples.columns.values()]

    # Another exporter's power or memory series, which know no jobs, must not cut the readings of a job short.
    device = numbering.device_of_source
    job = numbering.job_of_source
    device_and_job = device * len(numbering.job_ids) + job
    job_is_measured = np.isin(device_and_job, device_and_job[has_utilization])
    device_is_measured = np.isin(device, device[has_utilization])
    is_needless = np.where(job > 0, job_is_measured, device_is_measured)
    return Column.join([utilization, *stand_ins]), has_utilization | ~is_needless


def _periods(job_samples: Column, interval: Ints, numbering: _Numbering, origin: int) -> _Periods:
    """Starts a reading at each moment at which a device has a sample, unless it has only staleness markers."""
    is_marker = _stale_markers(job_samples, interval, origin)
    job = np.where(is_marker, STALE_MARKER, numbering.job_of_source[job_samples.source])
    keys = to_keys(numbering.device_of_source[job_samples.source], job_samples.time - origin)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]

    moment_starts = np.flatnonzero(firsts(keys))
    start_keys = keys[moment_starts]
    end_keys = hold_ends(start_keys, np.maximum.reduceat(interval[order], moment_starts))
    job_set, job_sets = _job_sets(job[order], moment_starts, numbering.job_ids)

    is_reading = job_set != STALE_MARKER
    start_keys = start_keys[is_reading]
    device_and_job_set = owner_of(start_keys) * len(job_sets) + job_set[is_reading]
    pairs, track = np.unique(device_and_job_set, return_inverse=True)
    tracks = []
    for pair in pairs.tolist():
        device_number, set_number = divmod(pair, len(job_sets))
        tracks.append(TrackKey(numbering.devices[device_number], job_sets[set_number]))
    return _Periods(start_keys, end_keys[is_reading], track, tracks)


def _stale_markers(column: Column, interval: Ints, origin: int) -> Mask:
    """Marks the staleness markers, which end a reading and name no job.

    VictoriaMetrics returns them as NaN. Unlike an exporter's NaN, a marker is not repeated at the next scrape.
    """
    is_nan = np.isnan(column.value)
    nan_keys = _source_keys(column.where(is_nan), origin)
    ordered = np.append(np.sort(nan_keys), AFTER_ALL_KEYS)
    next_nan_keys = ordered[np.searchsorted(ordered, nan_keys, "right")]
    is_marker = np.zeros(len(is_nan), bool)
    is_marker[is_nan] = next_nan_keys - nan_keys > 1.5 * interval[is_nan]
    return is_marker


def _job_sets(job: Ints, moment_starts: Ints, job_ids: list[str]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Returns the number of each moment's set of job ids, or STALE_MARKER, and the sets that the numbers stand for."""
    # A job alone has the same number as its set, so only moments with several jobs need a loop.
    set_numbers: dict[tuple[str, ...], int] = {(): 0}
    for job_id in job_ids[1:]:
        set_numbers[(job_id,)] = len(set_numbers)
    highest_job = np.maximum.reduceat(job, moment_starts)
    lowest_job = np.minimum.reduceat(np.where(job > 0, job, len(job_ids)), moment_starts)
    moment_ends = np.append(moment_starts[1:], len(job))

    job_set = highest_job.copy()
    for moment in np.flatnonzero(lowest_job < highest_job).tolist():
        numbers = set(job[moment_starts[moment] : moment_ends[moment]].tolist())
        sharers = tuple(job_ids[number] for number in sorted(numbers) if number > 0)
        job_set[moment] = set_numbers.setdefault(sharers, len(set_numbers))
    return job_set, list(set_numbers)


def _utilization(sensors: _Sensors, is_mig: Mask) -> tuple[Floats, Mask]:
    """Returns each reading's utilization, and marks where GR_ENGINE_ACTIVE stands in for GPU_UTIL."""
    gpu_util = sensors.read(Metric.UTILIZATION)
    from_engine = is_mig | np.isnan(gpu_util)
    return np.where(from_engine, sensors.read(Metric.ENGINE), gpu_util), from_engine


def _memory(sensors: _Sensors) -> tuple[Floats, Floats]:
    """Returns the percentage of memory that is used, and the total in MiB."""
    used = sensors.read(Metric.MEMORY_USED)
    total = used + sensors.read(Metric.MEMORY_FREE)
    total = np.where(np.isnan(total), sensors.read(Metric.MEMORY_TOTAL), total)
    total = validated_memory_total(used, total)
    return np.minimum(100 * used / total, 100), total


def _blank_frozen(sensors: _Sensors, periods: _Periods, sensor_values: list[Floats]) -> Mask:
    """Sets the values of frozen readings to NaN, and marks the readings that earlier samples might show frozen."""
    follows_on = periods.start_keys == np.roll(periods.end_keys, 1)
    energy = sensors.read(Metric.ENERGY)
    still_ms, may_be_longer = contradictions.standing_still(sensors.card_keys, follows_on, energy, sensor_values)
    is_frozen = still_ms > 1000 * contradictions.FROZEN_AFTER_SECONDS
    for values in sensor_values:
        values[is_frozen] = np.nan
    return may_be_longer & ~is_frozen


def _xid_samples(column: Column, device_of_source: Ints, intervals: Intervals, origin: int) -> XidSamples:
    valid = column.where(~np.isnan(validated(Metric.XID, column.value)))
    return XidSamples(
        device=device_of_source[valid.source],
        time=valid.time - origin,
        code=valid.value.astype(np.int64),
        interval=intervals.at(_source_keys(valid, origin)),
    )
