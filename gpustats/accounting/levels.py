"""The steps of utilization: what is idle, what is underutilized, and where colours change.

NumPy is not imported here, so that the terminal tools start without it.
"""

from typing import NamedTuple

IDLE_BELOW = 1.0  # percent
UNDERUTILIZED_BELOW = 30  # percent


class Levels(NamedTuple):
    """Percentages, in rising order."""

    idle_below: float
    underutilized_below: float
    moderate_below: float
    high_below: float


LEVELS = Levels(idle_below=IDLE_BELOW, underutilized_below=UNDERUTILIZED_BELOW, moderate_below=60, high_below=85)
