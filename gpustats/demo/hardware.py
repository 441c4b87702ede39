"""The simulated cluster's nodes and devices."""

from dataclasses import dataclass
from enum import StrEnum

from gpustats.accounting import gpu_models
from gpustats.accounting.fractions import mig_fraction

CLUSTER = "demo-simulated"


class Fault(StrEnum):
    """The values are the reasons that Health gives."""

    XID = "xid"
    MEMORY_ERRORS = "memory-errors"
    REMAP_FAILURE = "remap-failure"
    THROTTLED = "throttled"
    PCIE_ERRORS = "pcie-errors"
    MISSING = "missing"
    FROZEN = "frozen"


@dataclass(frozen=True)
class Model:
    name: str
    gres: str
    memory_mib: int
    idle_watts: int
    clock_mhz: int

    @property
    def max_watts(self) -> float:
        known_model = gpu_models.find(self.name)
        assert known_model and known_model.rated_watts
        return known_model.rated_watts


@dataclass(frozen=True)
class Mig:
    profile: str
    instance_id: int
    memory_mib: int


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    model: Model
    cards: int
    cores: int
    memory_gib: int
    mig: tuple[Mig, ...] = ()  # how each card is cut
    has_hooks: bool = True
    exporter_crashes: bool = False  # soon after each hourly restart
    scratch_free: float = 0.6
    faults: tuple[Fault | None, ...] = ()  # by card
    drain_reason: str = ""  # no job runs on a node that has one

    def fault(self, index: int) -> Fault | None:
        return self.faults[index] if self.faults else None

    def card(self, index: int) -> tuple["Device", ...]:
        """Returns a card's devices: its MIG instances, or else the card itself."""
        if self.mig:
            return tuple(Device(self, index, mig) for mig in self.mig)
        return (Device(self, index),)

    def devices(self) -> tuple["Device", ...]:
        devices: list[Device] = []
        for index in range(self.cards):
            devices += self.card(index)
        return tuple(devices)


@dataclass(frozen=True)
class Device:
    node: Node
    index: int
    mig: Mig | None = None

    @property
    def fault(self) -> Fault | None:
        return self.node.fault(self.index)

    @property
    def fraction(self) -> float:
        return mig_fraction(self.gres, self.node.model.name) or 1

    @property
    def memory_mib(self) -> int:
        return (self.mig or self.node.model).memory_mib

    @property
    def gres(self) -> str:
        return self.mig.profile if self.mig else self.node.model.gres


H100 = Model("NVIDIA H100 80GB HBM3", "h100", memory_mib=81_008, idle_watts=72, clock_mhz=1980)
A100 = Model("NVIDIA A100-SXM4-80GB", "a100", memory_mib=81_038, idle_watts=61, clock_mhz=1410)
L40S = Model("NVIDIA L40S", "l40s", memory_mib=45_468, idle_watts=34, clock_mhz=2520)
L4 = Model("NVIDIA L4", "l4", memory_mib=22_478, idle_watts=16, clock_mhz=2040)
SHARDS_PER_CARD = 4
MIG_LAYOUT = (
    Mig("3g.40gb", instance_id=2, memory_mib=40_192),
    Mig("2g.20gb", instance_id=3, memory_mib=19_968),
    Mig("1g.10gb", instance_id=9, memory_mib=9_728),
    Mig("1g.10gb", instance_id=10, memory_mib=9_728),
)
WORN_CARDS = (Fault.XID, Fault.MEMORY_ERRORS, Fault.REMAP_FAILURE, Fault.PCIE_ERRORS, Fault.THROTTLED, None)

NODES = (
    Node("gpu01", "h100", H100, cards=4, cores=64, memory_gib=512),
    Node("gpu02", "h100", H100, cards=4, cores=64, memory_gib=512),
    Node("gpu03", "h100", H100, cards=4, cores=64, memory_gib=512),
    Node("gpu04", "h100", H100, cards=4, cores=64, memory_gib=512),
    Node("gpu05", "a100", A100, cards=8, cores=128, memory_gib=1024),
    Node("gpu06", "a100", A100, cards=8, cores=128, memory_gib=1024, scratch_free=0.02),
    Node("gpu07", "a100", A100, cards=8, cores=128, memory_gib=1024),
    Node("gpu08", "a100", A100, cards=8, cores=128, memory_gib=1024),
    Node("gpu09", "a100", A100, cards=4, cores=64, memory_gib=512, exporter_crashes=True),
    Node("mig01", "mig", A100, cards=4, cores=64, memory_gib=512, mig=MIG_LAYOUT),
    Node("viz01", "interactive", L4, cards=8, cores=64, memory_gib=256),
    Node("dev01", "dev", L40S, cards=4, cores=32, memory_gib=256, has_hooks=False),
    Node("old01", "old", L40S, cards=6, cores=48, memory_gib=384, faults=WORN_CARDS),
    Node("old02", "old", L40S, cards=2, cores=16, memory_gib=128, faults=(None, Fault.MISSING)),
    Node("old03", "old", L40S, cards=1, cores=8, memory_gib=64, faults=(Fault.FROZEN,)),
    Node("old04", "old", L40S, cards=2, cores=16, memory_gib=128, drain_reason="Fan 2 failed, part ordered"),
)
