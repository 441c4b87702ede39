"""Writes a window into the ledger: appended to its hour, or in place of it."""

from collections import Counter, defaultdict

from django.db.models import Exists, OuterRef, Q

from gpustats.accounting.devices import Device
from gpustats.accounting.measurements import HOUR, Measurement, continues, extend
from gpustats.accounting.window import NodeKey, Window
from gpustats.ledger import bulk, capacity, lock, measurement_store, models, node_models
from gpustats.ledger.ingest import node_clusters
from gpustats.ledger.linking import relink
from gpustats.ledger.linking.job_totals import QUIET_SECONDS, add_measurement
from gpustats.ledger.linking.job_writer import Changes, JobWriter
from gpustats.telemetry import amd


def append(state: models.State, window: Window, changes: Changes) -> None:
    """Adds a window that starts where its hour was last read, unless another process just did."""
    record = _hour(window)
    if record.read_until != window.start:
        return
    node_clusters.place_idle_nodes(window)
    record.dropped += window.dropped
    _store_by_node(state, window, record, kept=[])

    stored = measurement_store.load(hour=window.hour - HOUR if window.start == window.hour else window.hour)
    latest = {one.key: one for one in sorted(stored, key=lambda one: one.last)}
    by_raw_id: dict[str, list[Measurement]] = defaultdict(list)
    for one in window.measurements:
        by_raw_id[one.raw_id].append(one)
    book = JobWriter(by_raw_id.keys() - {""})
    carried_on, to_link = list[Measurement](), list[Measurement]()
    for raw_id, own in by_raw_id.items():
        # Most jobs only carry on as they were; adding to them spares reading their whole past.
        simple = bool(raw_id) and all(_carries_on(latest.get(one.key), one, own, book) for one in own)
        for one in own:
            earlier = latest.get(one.key)
            if simple and earlier and earlier.job_id:
                one.job_id, one.run_id, one.share, one.is_stale, one.is_allocated = earlier.link
                add_measurement(book.by_id[earlier.job_id], one)
            if earlier and earlier.hour == one.hour:
                extend(earlier, one)
                one = earlier
            (carried_on if simple else to_link).append(one)
    measurement_store.save(carried_on)
    book.save(changes)
    relink.relink(state, set(), changes, to_link)
    close_quiet_jobs(state, changes)


def _carries_on(earlier: Measurement | None, later: Measurement, beside: list[Measurement], book: JobWriter) -> bool:
    job = book.by_id.get(earlier.job_id or 0) if earlier else None
    if not earlier or not job or not job.is_active or job.is_complete:
        return False
    # Adding cannot change the GPU count, so it must be one that no longer can.
    devices = sum(len(names) for one in beside for _, _, names in one.spans)
    return devices <= job.gpu_count and job.device_seconds > QUIET_SECONDS * devices and continues(earlier, later)


def replace(state: models.State, window: Window, changes: Changes, source: str = "", overwrite: bool = False) -> None:
    """Stores an hour read from its start. With a `source`, the read is final: no more samples are expected."""
    replace_several(state, [(window, source)], changes, overwrite)


def replace_several(state: models.State, reads: list[tuple[Window, str]], changes: Changes, overwrite: bool) -> None:
    """Links once for all of them, which spares rewriting each long job for every hour."""
    reads = [(window, source) for window, source in reads if window.end >= _hour(window).read_until]
    outdated = [one for window, source in reads for one in _replace_hour(state, window, source, overwrite)]
    raw_ids = {one.raw_id for one in outdated}
    for window, _ in reads:
        # Whether a gap in a job counts as held depends on what else was seen on the device meanwhile,
        # and whether a snapshot gives way on which hours have been read.
        spanning = Q(closed_at__gt=window.start) | Q(closed_at=None)
        unsure = models.Job.objects.filter(spanning, Q(has_gaps=True) | Q(is_snapshot=True), start__lt=window.end)
        raw_ids.update(unsure.values_list("raw_id", flat=True))
    fresh = [one for window, _ in reads for one in window.measurements]
    relink.relink(state, raw_ids, changes, fresh)
    node_models.forget_unseen(state, outdated, fresh)
    _forget_nodes({(one.cluster, one.node) for one in outdated}.difference(*(window.nodes for window, _ in reads)))
    close_quiet_jobs(state, changes)


def _replace_hour(state: models.State, window: Window, source: str, overwrite: bool) -> list[Measurement]:
    """Stores all but the window's measurements, and returns those that they replace."""
    node_clusters.place_idle_nodes(window)
    record = _hour(window)
    stored = measurement_store.load(hour=window.hour)
    kept = set() if overwrite else _better_as_stored(stored, window)
    # The last reading of the hour before reaches into this one, which does not make it an hour with data.
    gave_data = any(one.readings for one in window.measurements) and kept.isdisjoint(window.nodes)
    for node in kept:
        window.nodes.pop(node, None)
    outdated = [one for one in stored if (one.cluster, one.node) not in kept]
    for batch in bulk.batches(one.id for one in outdated):
        models.Measurement.objects.filter(id__in=batch).delete()
    lock.note_change(one.first for one in outdated)
    chunks = models.Timeline.objects.filter(start__gte=window.hour, start__lt=window.hour + HOUR)
    for cluster in {one.cluster for one in outdated}:
        chunks.filter(cluster=cluster).exclude(node__in=[node for label, node in kept if label == cluster]).delete()
    models.Capacity.objects.filter(hour=window.hour).delete()
    if overwrite:
        models.XidEvent.objects.filter(time__gte=window.hour, time__lt=window.hour + HOUR).delete()
        record.sources, record.has_data = [], False

    record.dropped = max(record.dropped, window.dropped)
    record.is_settled |= bool(source)
    if source and gave_data and source not in record.sources:
        record.sources.append(source)
    _store_by_node(state, window, record, [one for one in stored if (one.cluster, one.node) in kept])
    return outdated


def _better_as_stored(stored: list[Measurement], window: Window) -> set[NodeKey]:
    """The nodes for which this read has less than the ledger, as when samples have expired."""
    lost: dict[NodeKey, Counter[str]] = defaultdict(Counter)
    for measurements, sign in ((stored, 1), (window.measurements, -1)):
        for one in measurements:
            if one.sharers.partition(",")[0] in ("", one.raw_id):
                amounts = {"readings": one.readings, "time": one.device_seconds, "seen": one.seen_seconds}
                lost[one.cluster, one.node].update({name: sign * amount for name, amount in amounts.items()})
    kept = {
        node for node, less in lost.items() if (less["readings"], round(less["time"]), round(less["seen"])) > (0, 0, 0)
    }
    if not kept or not window.nodes:
        return kept
    # Cards that now go by another node name or cluster label would count twice.
    homes = {_card_id(device): key for key, node in window.nodes.items() for device in node.devices}
    for (cluster, node, _), tracks in measurement_store.tracks(
        (node for _, node in kept), window.hour, window.hour + HOUR
    ).items():
        moves = {homes.get(_card_id(track.device), (cluster, node)) for track in tracks} - {(cluster, node)}
        if any(label == cluster or not label or not cluster for label, _ in moves):
            kept.discard((cluster, node))
    return kept


def _card_id(device: Device) -> str | tuple[str, str]:
    """AMD's cards have no UUID of their own, and go by their place."""
    return (device.node, device.gpu) if amd.may_be_amd(device.uuid) else device.uuid


def _hour(window: Window) -> models.Hour:
    return models.Hour.objects.filter(start=window.hour).first() or models.Hour(window.hour, read_until=window.hour)


def _store_by_node(state: models.State, window: Window, record: models.Hour, kept: list[Measurement]) -> None:
    record.read_until, record.has_data = window.end, record.has_data or bool(window.nodes)
    record.save()
    if window.end >= state.horizon and window.longest_interval:
        whole = window.start == window.hour and window.end - window.start > HOUR / 2
        state.longest_interval = max(window.longest_interval, 0 if whole else state.longest_interval)
    state.horizon = max(state.horizon, window.end)
    chunks = [(window.start, *key, node.timeline) for key, node in window.nodes.items()]
    bulk.write(models.Timeline._meta.db_table, ["start", "cluster", "node", "data"], chunks)
    events = {(xid.time, *xid.device[:3], xid.device.instance): xid.code for xid in window.xids}
    key = ["time", "cluster", "node", "gpu", "instance"]
    bulk.write(models.XidEvent._meta.db_table, [*key, "code"], [(*at, code) for at, code in events.items()], key)
    capacity.add(window, kept)
    _update_nodes(window)
    node_models.note(state, window.measurements)


def _update_nodes(window: Window) -> None:
    columns = ["cluster", "name", "first_seen", "last_seen", "cards", "model", "uuid"]
    known = {row[:2]: row[2:] for row in models.Node.objects.values_list(*columns)}
    updated = []
    for key, node in window.nodes.items():
        first, last = min(one.first for one in node.measurements), max(one.last for one in node.measurements)
        was_first, was_last, was_cards, *described = known.get(key, (first, 0, 0, "", ""))
        if last >= was_last:
            described = [node.devices[0].model, min(device.uuid for device in node.devices)]
        # A card that falls off the bus is unmeasured capacity, not less capacity.
        cards = max(was_cards, len({device.gpu for device in node.devices}))
        updated.append((*key, min(first, was_first), max(last, was_last), cards, *described))
    bulk.write(models.Node._meta.db_table, columns, updated, key=columns[:2])


def _forget_nodes(dropped: set[NodeKey]) -> None:
    if dropped:
        measured = models.Measurement.objects.filter(cluster=OuterRef("cluster"), node=OuterRef("name"))
        models.Node.objects.filter(~Exists(measured), name__in={name for _, name in dropped}).delete()


def close_quiet_jobs(state: models.State, changes: Changes) -> None:
    quiet = dict(
        models.Job.objects.filter(closed_at=None, end__lte=state.horizon - QUIET_SECONDS).values_list("id", "raw_id")
    )
    book = JobWriter(set(quiet.values()))
    for job_id in quiet:
        book.by_id[job_id].closed_at = book.by_id[job_id].end
    book.save(changes)
