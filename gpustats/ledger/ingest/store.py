"""Writes a window into the ledger: appended to its hour, or in place of it. All of this needs the ledger's lock."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from django.db.models import Q

from gpustats.accounting.devices import NodeKey
from gpustats.accounting.measurements import HOUR, Measurement, continues, extend
from gpustats.accounting.window import Window
from gpustats.ledger import bulk, capacity, lock, measurement_store, models, node_models
from gpustats.ledger.ingest import node_clusters, nodes, rereading
from gpustats.ledger.linking import relink
from gpustats.ledger.linking.job_totals import QUIET_SECONDS, add_measurement
from gpustats.ledger.linking.job_writer import Changes, JobWriter

# The latest stored measurement for each `Measurement.key`.
Latest = dict[tuple[str, ...], Measurement]


class HourRead(NamedTuple):
    """An hour, read from its start."""

    window: Window
    source: str  # the reader's fingerprint if the read is final, so that no more samples are expected; else ""


def append(state: models.State, window: Window, changes: Changes) -> bool:
    """Adds a window that starts where its hour was last read. Returns False if another process got there first."""
    hour = hour_row(window.hour)
    if hour.read_until != window.start:
        return False
    node_clusters.place_idle_nodes(window)
    hour.dropped += window.dropped
    if hour.cards_until is None:
        hour.cards_until = hour.counters_until = hour.start
    _store_all_but_measurements(state, window, hour, kept=[])
    nodes.note([window])
    node_models.note(state, window.measurements)
    _append_measurements(state, window, changes)
    _close_quiet_jobs(state, changes)
    return True


def _append_measurements(state: models.State, window: Window, changes: Changes) -> None:
    """Most jobs only carry on as they were. Adding to their totals spares reading their whole past."""
    latest = _latest_measurements(window)
    by_raw_id: dict[str, list[Measurement]] = defaultdict(list)
    for measurement in window.measurements:
        by_raw_id[measurement.raw_id].append(measurement)
    to_link: list[Measurement] = []
    for raw_ids in bulk.batches(by_raw_id):
        to_link += _add_to_running_jobs({raw_id: by_raw_id[raw_id] for raw_id in raw_ids}, latest, changes)
    if len(to_link) < len(window.measurements):
        lock.note_spans([(window.start, window.end)])
    relink.relink(state, set(), changes, to_link)


def _add_to_running_jobs(
    by_raw_id: dict[str, list[Measurement]], latest: Latest, changes: Changes
) -> list[Measurement]:
    """Stores the measurements that only carry on, and returns the others."""
    writer = JobWriter(by_raw_id.keys() - {""})
    linked: list[Measurement] = []
    to_link: list[Measurement] = []
    for measurements in by_raw_id.values():
        if _only_carry_on(measurements, latest, writer.stored_by_id):
            for measurement in measurements:
                _add_to_same_job(measurement, latest[measurement.key], writer.stored_by_id)
            destination = linked
        else:
            destination = to_link
        for measurement in measurements:
            destination.append(_merge_within_hour(latest.get(measurement.key), measurement))
    measurement_store.save(linked)
    writer.save(changes)
    return to_link


def _latest_measurements(window: Window) -> Latest:
    """Returns the stored measurements that a window may continue."""
    is_new_hour = window.start == window.hour
    stored = measurement_store.load(hour=window.hour - HOUR if is_new_hour else window.hour)
    return {measurement.key: measurement for measurement in sorted(stored, key=attrgetter("last"))}


def _only_carry_on(measurements: list[Measurement], latest: Latest, jobs: dict[int, models.Job]) -> bool:
    """Returns whether all of a raw id's new measurements continue a running job, on devices that it already had."""
    device_count = 0
    for measurement in measurements:
        for _, _, device_names in measurement.spans:
            device_count += len(device_names)

    for measurement in measurements:
        earlier = latest.get(measurement.key)
        if earlier is None or earlier.job_id not in jobs:
            return False
        job = jobs[earlier.job_id]
        if not job.is_active or job.is_complete:
            return False
        # Adding cannot change the GPU count, so it must be one that no longer can.
        is_count_settled = device_count <= job.gpu_count and job.device_seconds > QUIET_SECONDS * device_count
        if not is_count_settled or not continues(earlier, measurement):
            return False
    return True


def _add_to_same_job(measurement: Measurement, earlier: Measurement, jobs: dict[int, models.Job]) -> None:
    job = jobs[earlier.job_id or 0]
    measurement.job_id = job.id
    measurement.run_id = earlier.run_id
    measurement.share = earlier.share
    measurement.is_stale = earlier.is_stale
    measurement.is_allocated = earlier.is_allocated
    add_measurement(job, measurement)


def _merge_within_hour(earlier: Measurement | None, later: Measurement) -> Measurement:
    """Returns the measurement to save: the earlier one with the later added, if they are of the same hour."""
    if earlier is None or earlier.hour != later.hour:
        return later
    extend(earlier, later)
    return earlier


def replace(state: models.State, window: Window, changes: Changes, source: str = "", overwrite: bool = False) -> None:
    """Stores an hour read from its start. With a `source`, the read is final: no more samples are expected."""
    replace_several(state, [HourRead(window, source)], changes, overwrite)


def replace_several(state: models.State, reads: list[HourRead], changes: Changes, overwrite: bool) -> None:
    """Stores several hours and links once, which spares rewriting each node and long job for every hour.

    A node keeps what is stored for an hour if that is more than the read has, unless `overwrite` is set.
    """
    reads = [read for read in reads if read.window.end >= hour_row(read.window.hour).read_until]
    outdated: list[Measurement] = []
    fresh: list[Measurement] = []
    raw_ids: set[str] = set()
    unnoted: list[Window] = []
    for read in reads:
        if node_clusters.may_move_nodes(read.window):
            nodes.note(unnoted)
            unnoted = []
        outdated += _replace_hour(state, read, overwrite)
        unnoted.append(read.window)
        fresh += read.window.measurements
        raw_ids |= _raw_ids_that_depend_on(read.window)
    raw_ids |= {measurement.raw_id for measurement in outdated}

    nodes.note(unnoted)
    node_models.note(state, fresh)
    relink.relink(state, raw_ids, changes, fresh)
    node_models.forget_unseen(state, outdated, fresh)
    nodes.forget_unseen(outdated, [read.window for read in reads])
    _close_quiet_jobs(state, changes)


def _raw_ids_that_depend_on(window: Window) -> set[str]:
    """Returns the raw ids whose jobs a window may change without naming them.

    Whether a gap in a job counts as held depends on what else was seen on the device meanwhile.
    Whether a snapshot gives way depends on which hours have been read.
    """
    jobs = models.Job.objects.filter(
        Q(has_gaps=True) | Q(is_snapshot=True),
        Q(closed_at__gt=window.start) | Q(closed_at=None),
        start__lt=window.end,
    )
    return set(jobs.values_list("raw_id", flat=True))


def _replace_hour(state: models.State, read: HourRead, overwrite: bool) -> list[Measurement]:
    """Stores all but the window's measurements, and returns those that they replace."""
    window = read.window
    node_clusters.place_idle_nodes(window)
    stored = measurement_store.load(hour=window.hour)
    kept_nodes = set() if overwrite else rereading.nodes_to_keep(stored, window)
    # The last reading of the hour before reaches into this one, which does not make it an hour with data.
    has_readings = any(measurement.readings for measurement in window.measurements)
    gave_data = has_readings and kept_nodes.isdisjoint(window.nodes)
    for node_key in kept_nodes:
        window.nodes.pop(node_key, None)

    kept = []
    outdated = []
    for measurement in stored:
        if (measurement.cluster, measurement.node) in kept_nodes:
            kept.append(measurement)
        else:
            outdated.append(measurement)
    _delete_outdated(window.hour, outdated, kept_nodes)

    hour = hour_row(window.hour)
    if overwrite:
        models.XidEvent.objects.filter(time__gte=window.hour, time__lt=window.hour + HOUR).delete()
        hour.sources = []
        hour.has_data = False
    hour.dropped = max(hour.dropped, window.dropped)
    hour.cards_until = hour.counters_until = hour.start
    if read.source:
        hour.is_settled = True
        if gave_data and read.source not in hour.sources:
            hour.sources.append(read.source)
    _store_all_but_measurements(state, window, hour, kept)
    return outdated


def _delete_outdated(hour: int, outdated: list[Measurement], kept_nodes: set[NodeKey]) -> None:
    """Deletes some of an hour's measurements, with their timelines and the hour's capacity."""
    for ids in bulk.batches(measurement.id for measurement in outdated):
        models.Measurement.objects.filter(id__in=ids).delete()
    lock.note_job_changes((measurement.job_id, measurement.first) for measurement in outdated)

    timelines = models.Timeline.objects.filter(start__gte=hour, start__lt=hour + HOUR)
    for cluster in {measurement.cluster for measurement in outdated}:
        kept_names = [name for label, name in kept_nodes if label == cluster]
        timelines.filter(cluster=cluster).exclude(node__in=kept_names).delete()
    models.Capacity.objects.filter(hour=hour).delete()


def hour_row(start: int) -> models.Hour:
    """Returns the stored row of an hour, or an unsaved one if none of it has been read."""
    return models.Hour.objects.filter(start=start).first() or models.Hour(start=start, read_until=start)


def _store_all_but_measurements(
    state: models.State, window: Window, hour: models.Hour, kept: list[Measurement]
) -> None:
    """Stores what needs no linking. `kept` are the hour's measurements that stay although it is replaced."""
    hour.read_until = window.end
    hour.has_data |= bool(window.nodes)
    hour.save()
    _update_longest_interval(state, window)
    state.horizon = max(state.horizon, window.end)
    _store_timelines(window)
    _store_xids(window)
    capacity.add(window, kept)


def _update_longest_interval(state: models.State, window: Window) -> None:
    """Follows the newest samples. Only a read of most of an hour has seen enough to shorten the interval."""
    if window.end < state.horizon or not window.longest_interval:
        return
    if window.start == window.hour and window.end - window.start > HOUR / 2:
        state.longest_interval = window.longest_interval
    else:
        state.longest_interval = max(state.longest_interval, window.longest_interval)


def _store_timelines(window: Window) -> None:
    rows = [(window.start, cluster, name, node.timeline) for (cluster, name), node in window.nodes.items()]
    bulk.write(models.Timeline._meta.db_table, ["start", "cluster", "node", "data"], rows)


def _store_xids(window: Window) -> None:
    key_columns = ["time", "cluster", "node", "gpu", "instance"]
    rows_by_key = {}  # PostgreSQL refuses a statement that names one key twice
    for xid in window.xids:
        device = xid.device
        key = xid.time, device.cluster, device.node, device.gpu, device.instance
        rows_by_key[key] = (*key, xid.code)
    bulk.write(models.XidEvent._meta.db_table, [*key_columns, "code"], rows_by_key.values(), key=key_columns)


def _close_quiet_jobs(state: models.State, changes: Changes) -> None:
    quiet_jobs = models.Job.objects.filter(closed_at=None, end__lte=state.horizon - QUIET_SECONDS)
    raw_ids_by_job_id = dict(quiet_jobs.values_list("id", "raw_id"))
    writer = JobWriter(set(raw_ids_by_job_id.values()))
    for job_id in raw_ids_by_job_id:
        job = writer.stored_by_id[job_id]
        job.closed_at = job.end
    writer.save(changes)
