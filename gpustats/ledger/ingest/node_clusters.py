"""Keeps an AMD node in its cluster while no job runs on it, when its exporter names none."""

from collections import Counter
from dataclasses import replace

from gpustats.accounting.window import NodeWindow, Window
from gpustats.ledger.models import Measurement, Node
from gpustats.ledger.supply import inventory
from gpustats.telemetry import amd
from gpustats.telemetry.live import DeviceNow


def place_idle_nodes(window: Window) -> None:
    """Moves a window's idle nodes to the cluster that their jobs have named. Call it before the window is stored."""
    idle_names = set()
    for (cluster, name), node in window.nodes.items():
        has_jobs = any(measurement.raw_id for measurement in node.measurements)
        if not cluster and not has_jobs and _may_be_amd(node):
            idle_names.add(name)
    _merge_unlabelled_nodes(window)
    for name, cluster in _clusters(idle_names).items():
        if (cluster, name) in window.nodes:
            continue
        node = window.nodes.pop(("", name))
        window.nodes[cluster, name] = node
        node.devices = [device._replace(cluster=cluster) for device in node.devices]
        for measurement in node.measurements:
            measurement.cluster = cluster


def may_move_nodes(window: Window) -> bool:
    """Returns whether `place_idle_nodes` needs the table of nodes to be up to date."""
    return any(map(_may_be_amd, window.nodes.values()))


def place_idle_devices(devices: list[DeviceNow]) -> list[DeviceNow]:
    """Returns the same devices, with the idle ones in the cluster that their node's jobs have named."""
    clusters = _clusters({live.device.node for live in devices if _may_hide_its_cluster(live)})
    placed = []
    for live in devices:
        if live.device.node in clusters and _may_hide_its_cluster(live):
            device = live.device._replace(cluster=clusters[live.device.node])
            live = replace(live, device=device)
        placed.append(live)
    return placed


def _may_be_amd(node: NodeWindow) -> bool:
    return all(amd.may_be_amd(device.uuid) for device in node.devices)


def _may_hide_its_cluster(live: DeviceNow) -> bool:
    return not live.device.cluster and not live.job_ids and amd.may_be_amd(live.device.uuid)


def _clusters(names: set[str]) -> dict[str, str]:
    """Returns the cluster of each of these nodes that is stored once, and with a label."""
    nodes = list(Node.objects.filter(name__in=names)) if names else []  # even an empty QuerySet costs a live route
    times_stored = Counter(node.name for node in nodes)
    clusters = {}
    for node in nodes:
        if times_stored[node.name] == 1 and node.cluster and amd.may_be_amd(node.uuid):
            clusters[node.name] = node.cluster
    return clusters


def _merge_unlabelled_nodes(window: Window) -> None:
    """Moves a node that was first seen idle, and so stored with no cluster, to the one that its first job names."""
    clusters = {}
    for (cluster, name), node in window.nodes.items():
        if cluster and ("", name) not in window.nodes and _may_be_amd(node):
            clusters[name] = cluster
    for unlabelled in Node.objects.filter(cluster="", name__in=clusters):
        job_measurements = Measurement.objects.filter(cluster="", node=unlabelled.name).exclude(raw_id="")
        if amd.may_be_amd(unlabelled.uuid) and not job_measurements.exists():
            _move(unlabelled, clusters[unlabelled.name])


def _move(node: Node, cluster: str) -> None:
    """Moves a stored node to a cluster, and takes in any row that the cluster has for it already."""
    if duplicate := Node.objects.filter(cluster=cluster, name=node.name).first():
        node.first_seen = min(node.first_seen, duplicate.first_seen)
        node.last_seen = max(node.last_seen, duplicate.last_seen)
        node.cards = max(node.cards, duplicate.cards)
        node.layouts = inventory.pack(inventory.unpack(node.layouts) + inventory.unpack(duplicate.layouts))
        duplicate.delete()
    node.cluster = cluster
    node.save()
