"""What a device is, and how much of a card it stands for."""

import re
from functools import lru_cache
from typing import NamedTuple


class Device(NamedTuple):
    """A whole GPU, or one MIG instance of it."""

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
    def fraction(self) -> float:
        if not self.instance:
            return 1.0
        # An instance that hides its profile is at least one slice.
        return mig_fraction(self.profile or "1g.", self.model) or 1.0

    @property
    def order(self) -> tuple[object, ...]:
        return self.cluster, self.node, len(self.gpu), self.gpu, len(self.instance), self.instance


def slices(model: str) -> int:
    return 4 if re.search(r"(?<![a-z0-9])a30(?!\d)", model.lower()) else 7


@lru_cache(maxsize=1024)
def mig_fraction(profile: str, model: str) -> float | None:
    """The part of a card that a profile such as 3g.40gb takes; None if it is no MIG profile."""
    found = re.search(r"(?<![\d])(\d)g[._]", profile.lower())
    return min(int(found[1]) / slices(model), 1.0) if found else None


def short_name(host: str) -> str:
    """The name that Slurm uses. Addresses stay whole."""
    return host if is_address(host) else host.partition(".")[0]


def is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()
