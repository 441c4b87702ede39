"""The simulated cluster's nodes and devices."""

from dataclasses import dataclass

from gpustats.accounting import gpu_models
from gpustats.accounting.fractions import mig_fraction

CLUSTER = "demo-simulated"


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
    scratch_free: float = 0.6

    def card(self, index: int) -> tuple["Device", ...]:
        return tuple(Device(self, index, mig) for mig in self.mig) or (Device(self, index),)

    def devices(self) -> tuple["Device", ...]:
        return tuple(device for index in range(self.cards) for device in self.card(index))


@dataclass(frozen=True)
class Device:
    node: Node
    index: int
    mig: Mig | None = None

    @property
    def fraction(self) -> float:
        return mig_fraction(self.gres, self.node.model.name) or 1

    @property
    def memory_mib(self) -> int:
        return (self.mig or self.node.model).memory_mib

    @property
    def gres(self) -> str:
        return self.mig.profile if self.mig else self.node.model.gres


H100 = Model("NVIDIA H100 80GB HBM3", "h100", 81_008, 72, 1980)
A100 = Model("NVIDIA A100-SXM4-80GB", "a100", 81_038, 61, 1410)
L40S = Model("NVIDIA L40S", "l40s", 45_468, 34, 2520)
L4 = Model("NVIDIA L4", "l4", 22_478, 16, 2040)
SHARDS_PER_CARD = 4
MIG_LAYOUT = (
    Mig("3g.40gb", 2, 40_192),
    Mig("2g.20gb", 3, 19_968),
    Mig("1g.10gb", 9, 9_728),
    Mig("1g.10gb", 10, 9_728),
)

NODES = (
    Node("gpu01", "h100", H100, 4, 64, 512),
    Node("gpu02", "h100", H100, 4, 64, 512),
    Node("gpu03", "h100", H100, 4, 64, 512),
    Node("gpu04", "h100", H100, 4, 64, 512),
    Node("gpu05", "a100", A100, 8, 128, 1024),
    Node("gpu06", "a100", A100, 8, 128, 1024, scratch_free=0.02),
    Node("gpu07", "a100", A100, 8, 128, 1024),
    Node("gpu08", "a100", A100, 8, 128, 1024),
    Node("mig01", "mig", A100, 4, 64, 512, mig=MIG_LAYOUT),
    Node("viz01", "interactive", L4, 8, 64, 256),
    Node("dev01", "dev", L40S, 4, 32, 256, has_hooks=False),
)
