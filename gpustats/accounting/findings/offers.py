"""Chooses something smaller among the GRES that a cluster has."""

from dataclasses import dataclass, field

from gpustats.accounting import gpu_models
from gpustats.accounting.fractions import gres_fraction

# The least memory that each of the smaller families comes with.
CARD_GB = {"A2": 16, "T4": 16, "A16": 16, "V100": 16, "L4": 24, "A10": 24, "A10G": 24, "A30": 24, "A40": 48, "L40": 48}
MOST_SLOWDOWN = 2  # on a smaller card, going by the peaks of the two


@dataclass
class Offer:
    """A type of GPU in a partition, and the most that is known to be allowed there, on one node."""

    partition: str
    gres_type: str  # "" if Slurm names none
    gpus: int = 0
    nodes: int = 0
    cpus: float = 0
    memory: float = 0  # bytes
    time_limit: float = 0  # seconds
    accounts: set[str] = field(default_factory=set)  # that may use it


@dataclass(frozen=True)
class Need:
    """What each of a job's devices must have."""

    gib: float
    use: float  # as a part of the present card
    model: str  # of the present card
    gres_type: str  # of the present device
    devices: int


def smallest_fit(need: Need, offers: list[Offer]) -> Offer | None:
    """Returns the smallest offer that is enough, and smaller than the present device. The first wins a tie."""
    present = gpu_models.find(need.model)
    if not present or present.is_amd:  # a program built for AMD's cards does not run on NVIDIA's
        return None
    sized = [(_size(offer.gres_type, need, present), offer) for offer in offers]
    fitting = [(size, offer) for size, offer in sized if size and size < (gres_fraction(need.gres_type) or 1)]
    return min(fitting, key=lambda fit: fit[0])[1] if fitting else None


def _size(gres_type: str, need: Need, present: gpu_models.GpuModel) -> float | None:
    """Returns the part of the present card that a type is like, or None unless it is known to be enough."""
    if profile := gpu_models.MIG_PROFILE.search(gres_type.lower()):
        part = gres_fraction(gres_type) or 1
        has_memory = need.gib <= 0.95 * int(profile["memory_gb"] or 0)
        return part if has_memory and need.use <= part and need.devices == 1 else None  # slices cannot work together
    card = gpu_models.find(gres_type)
    if not card or not card.peak_tflops or not present.peak_tflops or card.family == present.family:
        return None
    part = card.peak_tflops / present.peak_tflops
    has_memory = need.gib <= 0.9 * CARD_GB.get(card.family, 0)
    return part if has_memory and need.use <= MOST_SLOWDOWN * part else None
