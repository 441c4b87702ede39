"""What a device is, and how much of a card it stands for."""

from typing import NamedTuple

from gpustats.accounting.fractions import PARTITIONS_BY_MODE, card_fraction


class Device(NamedTuple):
    """A whole GPU, or one part of it: a MIG instance, or an AMD partition, whose profile is its mode."""

    cluster: str
    node: str
    gpu: str
    uuid: str
    instance: str = ""
    profile: str = ""
    model: str = ""

    @property
    def card(self) -> tuple[str, str, str, str]:
        return self.cluster, self.node, self.gpu, self.uuid

    @property
    def name(self) -> str:
        """As in dcgm-exporter's mapping files."""
        return f"{self.gpu}.{self.instance}" if self.instance else self.gpu

    @property
    def is_partition(self) -> bool:
        return self.profile in PARTITIONS_BY_MODE

    @property
    def is_mig(self) -> bool:
        return bool(self.instance) and not self.is_partition

    @property
    def fraction(self) -> float:
        if not self.instance:
            return 1.0
        # An instance that hides its profile is at least one slice.
        return card_fraction(self.profile or "1g.", self.model) or 1.0

    @property
    def order(self) -> tuple[object, ...]:
        return self.cluster, self.node, len(self.gpu), self.gpu, len(self.instance), self.instance


def short_name(host: str) -> str:
    """The name that Slurm uses. Addresses stay whole."""
    return host if is_address(host) else host.partition(".")[0]


def is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()
