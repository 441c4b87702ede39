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
UPKEEP = "gpustats.ledger.upkeep.on_schedule"
SLURM = "gpustats.ledger.slurm_sync.on_schedule"
IDLE_POLICY = "gpustats.policy.enforcing.on_schedule"
FUNCTION_PATHS = {
    CAPTURE: "gpustats.ledger.ingest.capture.on_schedule",
    UPKEEP: "gpustats.ledger.upkeep.on_schedule",
    SLURM: "gpustats.ledger.ingest.slurm.on_schedule",
    IDLE_POLICY: "gpustats.policy.enforcing.on_schedule",
}


def tasks() -> dict[str, float]:
    """Seconds between runs, by the key of each task."""
    wanted = {
        CAPTURE: settings.PROMETHEUS_URL and settings.CAPTURE_INTERVAL,
        UPKEEP: settings.CAPTURE_INTERVAL,
        # The controller forgets a finished job within minutes.
        SLURM: settings.SLURM_SOURCE and min(settings.CAPTURE_INTERVAL, 60),
        IDLE_POLICY: settings.IDLE_POLICY.is_on and 60,
    }
    return {path: interval for path, interval in wanted.items() if interval and settings.HISTORY_ENABLED}


def run(path: str) -> None:
    """A failure is logged, and the next run picks the work up."""
    close_old_connections()
    try:
        import_string(FUNCTION_PATHS[path])()
    except (UserError, DatabaseError) as error:
        logger.error("The task %s failed: %s", path, error)
    except Exception:
        logger.exception("The task %s failed", path)


def _repeat(path: str, interval: float) -> None:
    while True:
        began = time.monotonic()
        run(path)
        time.sleep(max(began + interval - time.monotonic(), 0.1))


if __name__ == "__main__":
    import django

    django.setup()
    # A thread each, so that a source which hangs holds up no other.
    for task in tasks().items():
        threading.Thread(target=_repeat, args=task, daemon=True).start()
    sys.stdin.read()  # ends when the process that started us does, however that ends
    os._exit(0)
