"""Refuses to bring facts in at a site that keeps no history."""

from django.conf import settings

from gpustats.lib.errors import UserError


def require_history() -> None:
    if not settings.HISTORY_ENABLED:
        raise UserError("Stored history is off", "set NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN=true to keep it")
