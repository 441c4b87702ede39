"""The steps of utilization at which its colour changes, for tables, legends and heat maps alike."""

from typing import NamedTuple

from gpustats.accounting.figures import UNDERUTILIZED_BELOW
from gpustats.accounting.measurements import IDLE_BELOW


class Levels(NamedTuple):
    """Percentages, in rising order."""

    idle_below: float
    underutilized_below: float
    moderate_below: float
    high_below: float


LEVELS = Levels(idle_below=IDLE_BELOW, underutilized_below=UNDERUTILIZED_BELOW, moderate_below=60, high_below=85)
