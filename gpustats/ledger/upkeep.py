"""Work that follows capture, and that no figure waits for."""

import logging
import math
from collections.abc import Callable

from django.db import Error as DatabaseError

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import pruning, reviews, set_aside, task_status
from gpustats.ledger.health import checking
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.supply import days
from gpustats.ledger.usage import rollups
from gpustats.lib.errors import UserError, first_line

logger = logging.getLogger(__name__)
BUDGET_PER_PART_SECONDS = 20


def catch_up(budget: float = math.inf, connections: int = 2) -> None:
    """Runs every part, even if an earlier one fails, and then raises one error for all that failed."""
    parts: dict[str, Callable[[], object]] = {
        "linking": changed_runs.catch_up,
        "health": lambda: checking.catch_up(budget, connections),  # before the findings, which it may make due
        "findings": lambda: reviews.catch_up(budget),
        "rollups": lambda: rollups.catch_up(budget),
        "capacity": lambda: days.catch_up(budget),
        "pruning": _prune_hourly,
    }
    with task_status.recorded("upkeep"):
        failures = []
        for name, part in parts.items():
            try:
                part()
            except Exception as error:
                if not isinstance(error, UserError | DatabaseError):
                    logger.exception("Upkeep failed at %s", name)
                failures.append(f"{name} ({first_line(error) or type(error).__name__})")
        if failures:
            raise UserError(f"Upkeep failed at {' and '.join(failures)}", "fix that, and its next run catches up")


def on_schedule() -> None:
    catch_up(BUDGET_PER_PART_SECONDS)


def _prune_hourly() -> None:
    seconds_to_wait = task_status.claim("prune", HOUR)
    if seconds_to_wait:
        return
    try:
        set_aside.prune()
        pruning.prune()
    except Exception:
        task_status.release("prune")  # or upkeep would look healthy for the rest of the hour
        raise
