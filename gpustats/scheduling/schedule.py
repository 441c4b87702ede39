"""The periodic tasks. Celery beat runs them, or else `serve` runs this module as a process of its own."""

import logging
import os
import sys
import threading
import time

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections
from django.utils.module_loading import import_string

from gpustats.lib.errors import UserError

logger = logging.getLogger(__name__)

# Queued Celery messages carry these keys, so they stay as they are when the code moves.
CAPTURE = "gpustats.ledger.capture.on_schedule"
SETTLE = "gpustats.ledger.ingest.settling.on_schedule"
UPKEEP = "gpustats.ledger.upkeep.on_schedule"
SLURM = "gpustats.ledger.slurm_sync.on_schedule"
IDLE_POLICY = "gpustats.policy.enforcing.on_schedule"
ACCOUNTS = "gpustats.billing.account_sync.on_schedule"
BUDGET_MAIL = "gpustats.billing.budget_mail.on_schedule"
NOTICES = "gpustats.notices.sending.on_schedule"
FUNCTION_PATHS = {
    CAPTURE: "gpustats.ledger.ingest.capture.on_schedule",
    SETTLE: "gpustats.ledger.ingest.settling.on_schedule",
    UPKEEP: "gpustats.ledger.upkeep.on_schedule",
    SLURM: "gpustats.ledger.ingest.slurm.on_schedule",
    ACCOUNTS: "gpustats.billing.account_sync.on_schedule",
    BUDGET_MAIL: "gpustats.billing.budget_mail.on_schedule",
    NOTICES: "gpustats.notices.sending.on_schedule",
    IDLE_POLICY: "gpustats.policy.enforcing.on_schedule",
}
LONGEST_SLURM_INTERVAL_SECONDS = 60  # the controller forgets a finished job within minutes
SYNCS_PER_READ_OF_ACCOUNTS = 10  # the tree seldom changes, and is a long list for slurmdbd to make
IDLE_POLICY_INTERVAL_SECONDS = 60
CAPTURES_PER_ROUND_OF_NOTICES = 5


def tasks() -> dict[str, float]:
    """Returns the seconds between runs, by the key of each task that is turned on."""
    if not settings.HISTORY_ENABLED:
        return {}
    intervals: dict[str, float] = {}
    if settings.PROMETHEUS_URL:
        intervals[CAPTURE] = settings.CAPTURE_INTERVAL
        intervals[SETTLE] = settings.CAPTURE_INTERVAL
    intervals[UPKEEP] = settings.CAPTURE_INTERVAL
    if settings.SLURM_SOURCE:
        intervals[SLURM] = min(settings.CAPTURE_INTERVAL, LONGEST_SLURM_INTERVAL_SECONDS)
        intervals[ACCOUNTS] = intervals[SLURM] * SYNCS_PER_READ_OF_ACCOUNTS
    if settings.MAIL.is_set_up:
        intervals[BUDGET_MAIL] = settings.CAPTURE_INTERVAL
    if settings.NOTICES.is_on:
        intervals[NOTICES] = settings.CAPTURE_INTERVAL * CAPTURES_PER_ROUND_OF_NOTICES
    if settings.IDLE_POLICY.is_on:
        intervals[IDLE_POLICY] = IDLE_POLICY_INTERVAL_SECONDS
    return intervals


def run(key: str) -> None:
    """Runs one task. A failure is only logged, since the next run picks the work up."""
    close_old_connections()
    try:
        task = import_string(FUNCTION_PATHS[key])
        task()
    except (UserError, DatabaseError) as error:
        logger.error("The task %s failed: %s", key, error)
    except Exception:
        logger.exception("The task %s failed", key)


def _repeat(key: str, interval: float) -> None:
    while True:
        next_run = time.monotonic() + interval
        run(key)
        time.sleep(max(next_run - time.monotonic(), 0.1))


if __name__ == "__main__":
    import django

    django.setup()
    # A thread each, so that a source which hangs holds up no other.
    for key, interval in tasks().items():
        threading.Thread(target=_repeat, args=(key, interval), daemon=True).start()
    sys.stdin.read()  # ends when the process that started us does, however that ends
    os._exit(0)
