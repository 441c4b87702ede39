"""Keeps an AMD node in its cluster while no job runs on it, when its exporter names none."""

from dataclasses import replace

from gpustats.accounting.window import NodeWindow, Window
from gpustats.ledger.models import Measurement, Node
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
        node = window.nodes[cluster, name] = window.nodes.pop(("", name))
        node.devices = [device._replace(cluster=cluster) for device in node.devices]
        for measurement in node.measurements:
            measurement.cluster = cluster


def place_idle_devices(devices: list[DeviceNow]) -> list[DeviceNow]:
    """The same devices, with the idle ones in the cluster that their node's jobs have named."""
    clusters = _clusters({now.device.node for now in devices if _may_hide_its_cluster(now)})
    placed = []
    for now in devices:
        if now.device.node in clusters and _may_hide_its_cluster(now):
            now = replace(now, device=now.device._replace(cluster=clusters[now.device.node]))
        placed.append(now)
    return placed


def _may_be_amd(node: NodeWindow) -> bool:
    return all(amd.may_be_amd(device.uuid) for device in node.devices)


def _may_hide_its_cluster(now: DeviceNow) -> bool:
    return not now.device.cluster and not now.job_ids and amd.may_be_amd(now.device.uuid)


def _clusters(names: set[str]) -> dict[str, str]:
    """The cluster of each of these nodes that is stored once, and with a label."""
    stored_by_name: dict[str, list[Node]] = {}
    for node in Node.objects.filter(name__in=names):
        stored_by_name.setdefault(node.name, []).append(node)
    return {
        name: nodes[0].cluster
        for name, nodes in stored_by_name.items()
        if len(nodes) == 1 and nodes[0].cluster and amd.may_be_amd(nodes[0].uuid)
    }


def _merge_unlabelled_nodes(window: Window) -> None:
    """A node that was idle when first seen was stored with no cluster. Its first job says which it is in."""
    labelled = {
        name: cluster
        for (cluster, name), node in window.nodes.items()
        if cluster and ("", name) not in window.nodes and _may_be_amd(node)
    }
    for unlabelled in Node.objects.filter(cluster="", name__in=labelled):
        had_jobs = Measurement.objects.filter(cluster="", node=unlabelled.name).exclude(raw_id="")
        if not amd.may_be_amd(unlabelled.uuid) or had_jobs.exists():
            continue
        cluster = labelled[unlabelled.name]
        if twin := Node.objects.filter(cluster=cluster, name=unlabelled.name).first():
            unlabelled.first_seen = min(unlabelled.first_seen, twin.first_seen)
            unlabelled.last_seen = max(unlabelled.last_seen, twin.last_seen)
            unlabelled.cards = max(unlabelled.cards, twin.cards)
            twin.delete()
        unlabelled.cluster = cluster
        unlabelled.save()
