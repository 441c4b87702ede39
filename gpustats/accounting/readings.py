"""Turns the samples of many series into one sequence of readings per device."""

from dataclasses import dataclass

import numpy as np

from gpustats.accounting import contradictions
from gpustats.accounting.devices import Device
from gpustats.accounting.intervals import Intervals, find_intervals
from gpustats.accounting.samples import Column, Floats, Ints, Mask, Metric, Samples, validated, validated_memory_total
from gpustats.accounting.step_functions import SHIFT, TIME, Steps, firsts, hold_ends
from gpustats.accounting.xids import Reporting, Xid, XidSamples, find_xids

USE = (Metric.UTILIZATION, Metric.ENGINE)
# MIG instances repeat these, or leave them to the parent.
OF_THE_CARD = (Metric.POWER, Metric.TEMPERATURE, Metric.ENERGY)


@dataclass(frozen=True)
class Readings:
    """Parallel arrays, in device and time order. Times are milliseconds after `origin`; NaN is unknown."""

    origin: int
    devices: list[Device]
    card_of_device: Ints
    tenancies: list[tuple[int, tuple[str, ...]]]  # a device, and the job ids on it together
    tenancy: Ints
    device: Ints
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


def to_readings(samples: Samples, origin: int) -> Readings:
    devices = sorted({source.device for source in samples.sources}, key=lambda device: (device.order, device))
    device_index = {device: index for index, device in enumerate(devices)}
    cards: dict[tuple[str, ...], int] = {}
    card_of_device = np.array([cards.setdefault(device.card, len(cards)) for device in devices])
    device_of = np.array([device_index[source.device] for source in samples.sources])
    job_ids = sorted({"", *(source.job_id for source in samples.sources)})
    job_index = {job_id: index for index, job_id in enumerate(job_ids)}
    job_of = np.array([job_index[source.job_id] for source in samples.sources])

    rhythm, sights = _sightings(samples, device_of, job_of)
    intervals = find_intervals(_source_keys(rhythm, origin), device_of)
    seen = rhythm.where(sights[rhythm.source])
    seen_intervals = intervals.at(_source_keys(seen, origin))

    job = np.where(_markers(seen, seen_intervals, origin), -1, job_of[seen.source])
    keys = device_of[seen.source] << SHIFT | seen.time - origin
    order = np.argsort(keys, kind="stable")
    keys, job = keys[order], job[order]
    moments = np.flatnonzero(firsts(keys))
    ends = hold_ends(keys[moments], np.maximum.reduceat(seen_intervals[order], moments))
    occupants, job_sets = _occupants(job, moments, job_ids)
    named = occupants >= 0
    keys, ends, occupants = keys[moments][named], ends[named], occupants[named]
    device = keys >> SHIFT
    pairs, tenancy = np.unique(device * len(job_sets) + occupants, return_inverse=True)

    def steps(metric: Metric) -> Steps:
        column = samples.column(metric)
        owner = (card_of_device[device_of] if metric in OF_THE_CARD else device_of)[column.source]
        values = validated(metric, column.value)
        return Steps.of(owner << SHIFT | column.time - origin, values, intervals.at(_source_keys(column, origin)))

    card_keys = card_of_device[device] << SHIFT | keys & TIME
    is_mig = np.array([one.is_mig for one in devices])[device]
    direct = np.where(is_mig, np.nan, steps(Metric.UTILIZATION).at(keys))
    used = steps(Metric.MEMORY_USED).at(keys)
    total = used + steps(Metric.MEMORY_FREE).at(keys)
    total = np.where(np.isnan(total), steps(Metric.MEMORY_TOTAL).at(keys), total)
    total = validated_memory_total(used, total)
    from_engine = np.isnan(direct)
    utilization = np.where(from_engine, steps(Metric.ENGINE).at(keys), direct)
    memory = np.minimum(100 * used / total, 100)
    power = steps(Metric.POWER).at(card_keys)
    temperature = steps(Metric.TEMPERATURE).at(card_keys)
    tensor = steps(Metric.TENSOR).at(keys)

    sensors = [utilization, memory, power, temperature, tensor]
    follows_on = keys == np.roll(ends, 1)
    energy = steps(Metric.ENERGY).at(card_keys)
    still_ms, may_be_longer = contradictions.standing_still(card_keys, follows_on, energy, sensors)
    is_frozen = still_ms > 1000 * contradictions.FROZEN_AFTER_SECONDS
    for values in sensors:
        values[is_frozen] = np.nan
    # The profiling counters stick together.
    is_stuck = contradictions.stuck_at_zero(devices, device, utilization, from_engine, power)
    utilization[is_stuck] = tensor[is_stuck] = np.nan

    reporting = Reporting(device, keys & TIME, ends & TIME)
    xid_samples = _xid_samples(samples.column(Metric.XID), device_of, intervals, origin)
    return Readings(
        origin=origin,
        devices=devices,
        card_of_device=card_of_device,
        tenancies=[(pair // len(job_sets), job_sets[pair % len(job_sets)]) for pair in pairs.tolist()],
        tenancy=tenancy,
        device=device,
        start=reporting.start,
        end=reporting.end,
        utilization=utilization,
        from_engine=from_engine,
        memory=memory,
        memory_mib=total,
        power=power,
        temperature=temperature,
        tensor=tensor,
        may_be_frozen=may_be_longer & ~is_frozen,
        xids=find_xids(xid_samples, reporting, devices, card_of_device, origin),
        intervals=intervals,
        longest_interval=float(seen_intervals.max(initial=0)) / 1000,
        interval_unknown=bool(intervals.is_guessed[seen.source].any()),
    )


def _source_keys(column: Column, origin: int) -> Ints:
    return column.source.astype(np.int64) << SHIFT | column.time - origin


def _xid_samples(column: Column, device_of: Ints, intervals: Intervals, origin: int) -> XidSamples:
    valid = column.where(~np.isnan(validated(Metric.XID, column.value)))
    return XidSamples(
        device=device_of[valid.source],
        time=valid.time - origin,
        code=valid.value.astype(np.int64),
        interval=intervals.at(_source_keys(valid, origin)),
    )


def _sightings(samples: Samples, device_of: Ints, job_of: Ints) -> tuple[Column, Mask]:
    """The samples that show each source's rhythm, and the sources that say which job is on a device.

    Utilization series do both. Other metrics stand in where there are none, so that the job is known, if unmeasured.
    """
    use = Column.join([samples.column(metric) for metric in USE])
    # Not by NaN alone, which may be only VictoriaMetrics's staleness marker.
    has_use = np.bincount(use.source[~np.isnan(use.value)], minlength=len(device_of)) > 0
    if has_use.all():
        return use, has_use
    others = [column.where(~has_use[column.source]) for column in samples.columns.values()]
    pairing = device_of << SHIFT | job_of
    # Another exporter's power or memory series, which know no jobs, must not cut the readings of a job short.
    covered = np.where(job_of > 0, np.isin(pairing, pairing[has_use]), np.isin(device_of, device_of[has_use]))
    return Column.join([use, *others]), has_use | ~covered


def _markers(seen: Column, interval: Ints, origin: int) -> Mask:
    """VictoriaMetrics returns a staleness marker as NaN: it ends a reading, and names no job. Markers never repeat."""
    marks: Mask = np.isnan(seen.value)
    source = seen.source[marks]
    keys = source.astype(np.int64) << SHIFT | seen.time[marks] - origin
    ordered = np.append(np.sort(keys), np.iinfo(np.int64).max)
    marks[np.flatnonzero(marks)] = ordered[np.searchsorted(ordered, keys, "right")] - keys > 1.5 * interval[marks]
    return marks


def _occupants(job: Ints, moments: Ints, job_ids: list[str]) -> tuple[Ints, list[tuple[str, ...]]]:
    """For each moment, an index into the returned sets of job ids; -1 where only NaN was seen."""
    sets = {(job_id,) if job_id else (): index for index, job_id in enumerate(job_ids)}
    highest = np.maximum.reduceat(job, moments)
    lowest = np.minimum.reduceat(np.where(job > 0, job, len(job_ids)), moments)
    bounds = np.append(moments, len(job))
    for moment in np.flatnonzero(lowest < highest).tolist():
        together = sorted(set(job[bounds[moment] : bounds[moment + 1]].tolist()))
        highest[moment] = sets.setdefault(tuple(job_ids[index] for index in together if index > 0), len(sets))
    return highest, list(sets)
