"""Nodes and their devices, as they are now or as they were last captured."""

import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from django.conf import settings
from django.db import InterfaceError, OperationalError

from gpustats.access.callers import Caller, visible_jobs
from gpustats.accounting.devices import Device, NodeKey, short_name
from gpustats.accounting.grid import Grid
from gpustats.accounting.levels import IDLE_BELOW
from gpustats.accounting.timeline import Channel, Track
from gpustats.ledger import capacity, job_search, lock, measurement_store
from gpustats.ledger.ingest import node_clusters
from gpustats.ledger.linking.job_totals import QUIET_SECONDS
from gpustats.ledger.models import Job, Node
from gpustats.lib import times
from gpustats.reports import tiers
from gpustats.reports.errors import Problem
from gpustats.reports.tiers import Tier
from gpustats.telemetry import live
from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.live import DeviceNow

CURRENT_MEAN_MINUTES = 2  # what stands in for a current value, in the database


class Devices(NamedTuple):
    tier: Tier
    devices: list[DeviceNow]


@dataclass(frozen=True)
class NodeNow:
    cluster: str
    tier: Tier
    devices: list[DeviceNow]
    stored: Node | None
    jobs: dict[str, Job]  # those on it that the caller may see, by raw id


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


def all_nodes() -> tuple[Tier, dict[NodeKey, list[DeviceNow]]]:
    """Returns every node's devices, in name order. A node that has gone silent has none."""
    tier, devices = all_devices()
    nodes: dict[NodeKey, list[DeviceNow]] = defaultdict(list)
    if settings.HISTORY_ENABLED:
        retired_before = time.time() - capacity.RETIRED_AFTER
        for node, is_replaced in capacity.nodes(**tiers.in_live_cluster("cluster")):
            if not is_replaced and node.last_seen > retired_before:
                nodes[node.cluster, node.name] = []
    for now in devices:
        nodes[now.device.node_key].append(now)
    return tier, {key: nodes[key] for key in sorted(nodes, key=_natural_order)}


def _natural_order(key: NodeKey) -> tuple[str, str]:
    """Returns a sort key that puts g2 before g10."""
    cluster, name = key
    return cluster, re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def node_now(name: str, wanted_cluster: str | None, caller: Caller) -> NodeNow:
    """Returns the node of this name in the wanted cluster, or else in the first that has one."""
    tier, nodes = all_nodes()
    stored = {}
    if "\0" not in name:  # PostgreSQL refuses NUL in text
        stored = {node.cluster: node for node in Node.objects.filter(name=name)}
    clusters = {cluster for cluster, node_name in nodes if node_name == name} | set(stored)
    if not clusters:
        raise Problem(404, "No GPU has been seen on a node of that name.")
    cluster = min(clusters)
    if wanted_cluster is not None and wanted_cluster in clusters:
        cluster = wanted_cluster

    devices = nodes.get((cluster, name), [])
    jobs = {}
    if settings.HISTORY_ENABLED:
        # The devices have said which jobs are running. The date only keeps out older ones with the same ids.
        recent = visible_jobs(caller).filter(label=cluster, end__gt=time.time() - times.DAY)
        jobs = {job.raw_id: job for job in recent.filter(raw_id__in=_raw_ids(devices)).order_by("start")}
    return NodeNow(cluster, tier, devices, stored.get(cluster), jobs)


def visible_raw_ids(devices: list[DeviceNow], caller: Caller | None) -> set[str]:
    """Returns the ids of the jobs on these devices that the caller may see."""
    raw_ids = _raw_ids(devices)
    if caller is None or caller.sees_everything:
        return raw_ids
    labels = {now.device.cluster for now in devices}
    jobs = visible_jobs(caller).filter(job_search.OPEN, raw_id__in=raw_ids, label__in=labels)
    return set(jobs.values_list("raw_id", flat=True))


def _raw_ids(devices: list[DeviceNow]) -> set[str]:
    return {raw_id for now in devices for raw_id in now.job_ids}


def is_in_use(now: DeviceNow) -> bool:
    """Returns whether a job holds the device, or something works on it without one."""
    return bool(now.job_ids) or (now.utilization or 0) >= IDLE_BELOW


def cards_in_use(label: str | None) -> dict[str, int] | None:
    """Counts the cards of one cluster label, or of all. Returns None if no card is known."""
    devices = [now for now in all_devices().devices if label in (None, now.device.cluster)]
    if not devices:
        return None
    online = {now.device.card for now in devices}
    used = {now.device.card for now in devices if is_in_use(now)}
    return {"used": len(used), "online": len(online)}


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
