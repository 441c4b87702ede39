"""What the exporters say of nodes' devices, as they are now or as they were last captured."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from django.conf import settings
from django.db import InterfaceError, OperationalError

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.devices import Device, NodeKey, short_name
from gpustats.accounting.grid import Grid
from gpustats.accounting.timeline import Channel, Track
from gpustats.ledger import job_search, lock, measurement_store
from gpustats.ledger.ingest import node_clusters
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Node
from gpustats.reports import tiers
from gpustats.reports.tiers import Tier
from gpustats.telemetry import live
from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.live import DeviceNow

CURRENT_MEAN_MINUTES = 2  # what stands in for a current value, in the database


class Devices(NamedTuple):
    tier: Tier
    devices: list[DeviceNow]


def node_devices(name: str) -> Devices:
    """Returns the devices of the nodes with this name, each with its five-minute mean utilization."""

    def from_database(_: bool) -> list[DeviceNow]:
        nodes = Node.objects.filter(name__iexact=short_name(name), **tiers.in_live_cluster("cluster"))
        return _last_captured(list(nodes), live.NODE_MEAN_MINUTES)

    answer = tiers.first_answer(direct=lambda: _in_their_clusters(live.node(Asker(), name)), database=from_database)
    if answer.failure and not answer.rows and tiers.relies_on_prometheus():
        raise answer.failure
    return Devices(answer.tier, answer.rows)


def all_devices() -> Devices:
    """Returns every device with its current values, from the shared cache."""
    return tiers.cached("devices", _read_all_devices)


def _read_all_devices() -> Devices:
    def from_database(_: bool) -> list[DeviceNow]:
        silent_before = lock.state().horizon - QUIET_SECONDS
        nodes = Node.objects.filter(last_seen__gt=silent_before, **tiers.in_live_cluster("cluster"))
        return _last_captured(list(nodes), CURRENT_MEAN_MINUTES)

    answer = tiers.first_answer(direct=lambda: _in_their_clusters(live.devices(Asker())), database=from_database)
    if not answer.rows:
        return Devices("database", [])  # so that pages say that Prometheus gave nothing
    return Devices(answer.tier, answer.rows)


def last_seen_devices(nodes: list[Node]) -> list[DeviceNow]:
    """Returns the devices of silent nodes as they were last captured, from the shared cache."""
    if not nodes:
        return []
    identity = [(node.cluster, node.name, node.last_seen) for node in nodes]
    return tiers.cached(f"last seen {identity}", lambda: _last_captured(nodes, CURRENT_MEAN_MINUTES))


def visible_raw_ids(devices: list[DeviceNow], caller: Caller | None) -> set[str]:
    """Returns the ids of the jobs on these devices that the caller may see."""
    raw_ids = {raw_id for now in devices for raw_id in now.job_ids}
    if caller is None or caller.sees_everything:
        return raw_ids
    labels = {now.device.cluster for now in devices}
    jobs = visible_jobs(caller).filter(job_search.OPEN, raw_id__in=raw_ids, label__in=labels)
    return set(jobs.values_list("raw_id", flat=True))


def _in_their_clusters(devices: list[DeviceNow]) -> list[DeviceNow]:
    if devices and settings.HISTORY_ENABLED:
        with suppress(InterfaceError, OperationalError):  # live figures do not need the database
            return node_clusters.place_idle_devices(devices)
    return devices


def _last_captured(nodes: list[Node], minutes: int) -> list[DeviceNow]:
    """Returns the nodes' devices, with their means over the last minutes that were captured of each node."""
    end_minutes = {(node.cluster, node.name): math.ceil(node.last_seen / 60) for node in nodes}
    tracks_by_device = _last_tracks(end_minutes, minutes)
    devices = []
    for device in sorted(tracks_by_device, key=lambda device: device.order):
        tracks = tracks_by_device[device]
        grid = Grid(end_minutes[device.node_key] - minutes, minutes, step=minutes)
        for track in tracks:
            grid.add(track)
        means = grid.values()[:, 0]  # the grid is one step long
        if not means[Channel.SEEN]:
            continue
        latest = max(tracks, key=_end_minute)
        devices.append(
            DeviceNow(
                device,
                job_ids=sorted(latest.job_ids, key=int),
                utilization=_none_if_nan(means[Channel.UTILIZATION]),
                memory=_none_if_nan(means[Channel.MEMORY]),
            )
        )
    return devices


def _last_tracks(end_minutes: dict[NodeKey, int], minutes: int) -> dict[Device, list[Track]]:
    """Reads the tracks at each node's end. Nodes that were last seen in the same hour share a query."""
    by_hour: dict[int, dict[NodeKey, int]] = defaultdict(dict)
    for key, end_minute in end_minutes.items():
        by_hour[end_minute // 60][key] = end_minute

    by_device: dict[Device, list[Track]] = defaultdict(list)
    for ends in by_hour.values():
        names = [name for _, name in ends]
        start = (min(ends.values()) - minutes) * 60
        end = max(ends.values()) * 60
        for (cluster, name, _), tracks in measurement_store.tracks(names, start, end).items():
            if (cluster, name) in ends:
                for track in tracks:
                    by_device[track.device].append(track)
    return by_device


def _end_minute(track: Track) -> int:
    """Returns when the device was last seen, in minutes since the epoch."""
    return track.first_minute + len(np.trim_zeros(track.values[Channel.SEEN], "b"))


def _none_if_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
