"""Who changed what is billed, and when."""

import getpass
import os
import time

from gpustats.billing.models import LogEntry

COMMAND_LINE_SUFFIX = " (command line)"


def record(actor: str, action: str, detail: str) -> None:
    """Logs a change. Call it in the transaction that makes the change."""
    LogEntry.objects.create(time=time.time(), actor=actor, action=action, detail=detail)


def command_actor() -> str:
    """Returns who runs this command: the person behind sudo, or else the system's user."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = f"uid {os.getuid()}"
    return name + COMMAND_LINE_SUFFIX
