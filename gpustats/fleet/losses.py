"""Gives each of a model's GPU-hours one cause."""

from collections.abc import Mapping
from typing import NamedTuple

from gpustats.fleet.findings import SICK_CARD

OVERSIZED = "oversized"


class Causes(NamedTuple):
    """GPU-seconds, which add up to the model's capacity. None is unknown, and is then within `free` or `unmeasured`."""

    busy: float
    fixable: float  # held, and a finding says what its user should change
    oversized: float  # held, and a slice or a smaller card would have done
    other_unused: float
    sick_cards: float  # held, and left idle by a job that a sick card hurt
    out_of_service: float | None
    free_while_waiting: float | None
    free: float
    unlabelled: float
    unmeasured: float


def causes(parts: Mapping[str, float], losses: Mapping[str, float | None], findings: Mapping[str, float]) -> Causes:
    """Takes capacity's parts, the losses that lie within them, and the seconds of the jobs' findings by code."""
    explained = sum(findings.values())
    # A finding is spread evenly over its job, so a short range may get more of it than was unused there.
    scale = min(parts["unused"] / explained, 1) if explained else 0
    oversized = findings.get(OVERSIZED, 0) * scale
    sick_cards = findings.get(SICK_CARD, 0) * scale
    out_and_free = losses["out_and_free"] or 0
    out_and_unmeasured = (losses["out_of_service"] or 0) - out_and_free
    return Causes(
        busy=parts["busy"],
        fixable=max(explained * scale - oversized - sick_cards, 0),
        oversized=oversized,
        other_unused=max(parts["unused"] - explained * scale, 0),
        sick_cards=sick_cards,
        out_of_service=losses["out_of_service"],
        free_while_waiting=losses["free_while_waiting"],
        free=max(parts["free"] - out_and_free - (losses["free_while_waiting"] or 0), 0),
        unlabelled=parts["unlabelled"],
        unmeasured=max(parts["unmeasured"] - out_and_unmeasured, 0),
    )
