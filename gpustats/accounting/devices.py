"""What a device is, and how much of a card it stands for."""

from typing import NamedTuple

from gpustats.accounting.fractions import PARTITIONS_BY_MODE, card_fraction

NodeKey = tuple[str, str]  # cluster label, node name


class Device(NamedTuple):
    """A whole GPU, or one part of it: a MIG instance, or an AMD partition, whose profile is its mode.

    Stored timelines depend on the order and number of these fields.
    """

    cluster: str
    node: str
    gpu: str
    uuid: str
    instance: str = ""
    profile: str = ""
    model: str = ""

    @property
    def node_key(self) -> NodeKey:
        return self.cluster, self.node

    @property
    def position(self) -> tuple[str, str, str]:
        """Where the card sits. A replacement card has the same position."""
        return self.cluster, self.node, self.gpu

    @property
    def card(self) -> tuple[str, str, str, str]:
        """Identifies the physical card, which all its instances share."""
        return self.cluster, self.node, self.gpu, self.uuid

    @property
    def name(self) -> str:
        """The GPU index, and any instance after a dot, as in dcgm-exporter's mapping files."""
        return f"{self.gpu}.{self.instance}" if self.instance else self.gpu

    @property
    def is_partition(self) -> bool:
        return self.profile in PARTITIONS_BY_MODE

    @property
    def is_mig(self) -> bool:
        return bool(self.instance) and not self.is_partition

    @property
    def fraction(self) -> float:
        """The part of its card that the device takes."""
        if not self.instance:
            return 1.0
        # An instance that hides its profile is at least one slice.
        return card_fraction(self.profile or "1g.", self.model) or 1.0

    @property
    def order(self) -> tuple[object, ...]:
        """A sort key that puts GPU 2 before GPU 10."""
        return self.cluster, self.node, len(self.gpu), self.gpu, len(self.instance), self.instance


def short_name(host: str) -> str:
    """Returns the host's name without its domain, as Slurm writes it. Addresses stay whole."""
    return host if is_address(host) else host.partition(".")[0]


def is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()
