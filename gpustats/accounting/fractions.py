"""The part of a card that a MIG instance or an AMD partition takes."""

import re
from functools import lru_cache

from gpustats.accounting import gpu_models

USUAL_MIG_SLICES = 7
USUAL_CPX_PARTITIONS = 8
# The partitions of a card in each of AMD's compute modes. In CPX, it has as many as it has slices.
PARTITIONS_BY_MODE = {"dpx": 2, "tpx": 3, "qpx": 4, "cpx": None}
# The table has this profile only on a card of two slices, but some sites' H200s go by it too.
PROFILES_OF_UNLISTED_CARDS = {"1g.16gb"}


@lru_cache(maxsize=1024)
def card_fraction(profile: str, model: str) -> float | None:
    """Returns the part of a card that a profile such as 3g.40gb or cpx takes. None if the text names no profile."""
    return mig_fraction(profile, model) or _partition_fraction(profile, model)


def mig_fraction(profile: str, model: str) -> float | None:
    """Returns the part of a card that a profile such as 3g.40gb takes. None if the text names no MIG profile."""
    match = gpu_models.MIG_PROFILE.search(profile.lower())
    if not match:
        return None
    card_slices = _slices(model) or USUAL_MIG_SLICES
    return min(int(match["slices"]) / card_slices, 1.0)


@lru_cache(maxsize=1024)
def gres_fraction(gres_type: str) -> float | None:
    """Returns the part of a card that a type such as a100_3g.40gb or 1g.6gb stands for. None if it names no profile."""
    match = gpu_models.MIG_PROFILE.search(gres_type.lower())
    if match and not _slices(gres_type):
        card_slices = _slices_by_profile(f"{match['slices']}g.{match['memory_gb']}gb")
        return min(int(match["slices"]) / card_slices, 1.0)
    return card_fraction(profile=gres_type, model=gres_type)


def _partition_fraction(profile: str, model: str) -> float | None:
    for word in re.findall(r"[a-z0-9]+", profile.lower()):
        if word in PARTITIONS_BY_MODE:
            partitions = PARTITIONS_BY_MODE[word] or _slices(model) or USUAL_CPX_PARTITIONS
            return 1 / partitions
    return None


def _slices(model: str) -> int | None:
    known_model = gpu_models.find(model)
    return known_model.slices if known_model else None


def _slices_by_profile(profile: str) -> int:
    """Returns the slices of the cards with this profile. Where they differ, the most, so as never to overbill."""
    if profile in PROFILES_OF_UNLISTED_CARDS:
        return USUAL_MIG_SLICES
    counts = [model.slices for model in gpu_models.MODELS if model.slices and profile in model.mig_profiles]
    return max(counts, default=USUAL_MIG_SLICES)
