"""Work that follows capture, and that no figure waits for."""

import math

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import days, joining, pruning, reviews, tasks

BUDGET = 20  # seconds, for each part


def catch_up(budget: float = math.inf) -> None:
    with tasks.recorded("upkeep"):
        joining.catch_up()
        reviews.catch_up(budget)
        days.catch_up(budget)
        if not tasks.claim("prune", HOUR):
            pruning.prune()


def on_schedule() -> None:
    catch_up(BUDGET)
