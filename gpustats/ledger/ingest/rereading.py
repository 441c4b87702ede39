"""Decides what to keep of an hour that is read again, when Prometheus no longer has all of it."""

from collections import defaultdict
from dataclasses import dataclass

from gpustats.accounting.devices import Device, NodeKey
from gpustats.accounting.measurements import HOUR, Measurement
from gpustats.accounting.window import Window
from gpustats.ledger import measurement_store
from gpustats.telemetry import amd


@dataclass
class Loss:
    """How much less a new read has of one node than the ledger. It is negative where the read has more."""

    readings: int = 0
    device_seconds: float = 0
    seen_seconds: float = 0

    def add(self, measurement: Measurement, sign: int) -> None:
        if measurement.raw_id != measurement.job_ids[0]:
            return  # its first twin counts for the device
        self.readings += sign * measurement.readings
        self.device_seconds += sign * measurement.device_seconds
        self.seen_seconds += sign * measurement.seen_seconds

    @property
    def is_positive(self) -> bool:
        """The first of the three that differs decides."""
        return (self.readings, round(self.device_seconds), round(self.seen_seconds)) > (0, 0, 0)


def nodes_to_keep(stored: list[Measurement], window: Window) -> set[NodeKey]:
    """Returns the nodes for which a new read has less than the ledger, as when samples have expired."""
    losses: dict[NodeKey, Loss] = defaultdict(Loss)
    for measurement in stored:
        losses[measurement.cluster, measurement.node].add(measurement, sign=1)
    for measurement in window.measurements:
        losses[measurement.cluster, measurement.node].add(measurement, sign=-1)
    node_keys = {node_key for node_key, loss in losses.items() if loss.is_positive}
    return node_keys - _renamed(node_keys, window)


def _renamed(node_keys: set[NodeKey], window: Window) -> set[NodeKey]:
    """Returns the stored nodes whose cards the window has under another name or label. They would count twice."""
    if not node_keys or not window.nodes:
        return set()
    node_by_card = {}
    for node_key, node in window.nodes.items():
        for device in node.devices:
            node_by_card[_card_id(device)] = node_key

    names = [name for _, name in node_keys]
    stored_tracks = measurement_store.tracks(names, window.hour, window.hour + HOUR)
    renamed = set()
    for (cluster, name, _), tracks in stored_tracks.items():
        for track in tracks:
            new_key = node_by_card.get(_card_id(track.device))
            if new_key and _may_be_renamed((cluster, name), new_key):
                renamed.add((cluster, name))
    return renamed


def _may_be_renamed(old_key: NodeKey, new_key: NodeKey) -> bool:
    """A node may change its name, or gain or lose a cluster label. Two labels are two clusters."""
    old_label, _ = old_key
    new_label, _ = new_key
    is_same_cluster = old_label == new_label or not old_label or not new_label
    return is_same_cluster and old_key != new_key


def _card_id(device: Device) -> str | tuple[str, str]:
    """Returns what identifies a card. AMD's have no UUID, and go by their place."""
    if amd.may_be_amd(device.uuid):
        return device.node, device.gpu
    return device.uuid
