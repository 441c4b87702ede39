"""The entry point for `celery -A gpustats.celery`."""

from gpustats.scheduling.celery_app import Scheduler, app

__all__ = ["Scheduler", "app"]
