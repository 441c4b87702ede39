"""Work that follows capture, and that no figure waits for."""

import math

from gpustats.ledger import joining, reviews, tasks

BUDGET = 45


def catch_up(budget: float = math.inf) -> None:
    with tasks.recorded("upkeep"):
        joining.catch_up()
        reviews.catch_up(budget)


def on_schedule() -> None:
    catch_up(BUDGET)
