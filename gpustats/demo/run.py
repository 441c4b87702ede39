"""One run of a simulated job: where and when it ran, how it behaved, and what Slurm knows of it."""

from dataclasses import dataclass
from enum import StrEnum

from gpustats.demo.hardware import SHARDS_PER_CARD, Device, Node


class Kind(StrEnum):
    HEALTHY = "healthy"
    SHORT = "short"
    ARRAY = "array"
    REQUEUED = "requeued"
    SHARED = "shared"
    NEVER_USED = "never-used"
    UNUSED_GPUS = "unused-gpus"
    IDLE_START = "idle-start"
    IDLE_END = "idle-end"
    STALLS = "stalls"
    IMBALANCE = "imbalance"
    OVERSIZED = "oversized"
    HARDWARE_ERROR = "hardware-error"
    LOW_COVERAGE = "low-coverage"
    UNLUCKY = "unlucky"  # it would be healthy on a well card
    CRASHING = "crashing"  # its node fails it within minutes


@dataclass(frozen=True)
class Run:
    kind: Kind
    seed: int  # one per submission, so array tasks and a requeued job's runs share it
    devices: tuple[Device, ...]
    user: str
    account: str
    qos: str
    name: str
    first_submit: int
    submit: int  # a requeue moves it
    start: int
    end: int
    limit_minutes: int
    final_state: str
    cpu_use: float  # of the allocated cores
    memory_use: float  # of the allocated host memory
    restarts: int = 0
    task: int | None = None
    job_id: int = 0
    array_id: int = 0

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(device.node for device in self.devices))

    def cores_on(self, node: Node) -> int:
        return max(1, int(node.cores * self._fraction_of(node)))

    def memory_mib_on(self, node: Node) -> int:
        return int(node.memory_gib * 0.9 * self._fraction_of(node)) * 1024

    def _fraction_of(self, node: Node) -> float:
        cards = sum(device.fraction for device in self.devices if device.node == node)
        if self.kind is Kind.SHARED:
            return cards / node.cards / SHARDS_PER_CARD
        return cards / node.cards

    def during(self, fraction: float) -> float:
        """Returns the time at which this fraction of the run has passed."""
        return self.start + fraction * (self.end - self.start)
