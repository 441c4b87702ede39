import os
from typing import Any

from django.conf import settings
from django.db import connections

from gpustats.lib import command
from gpustats.lib.errors import UserError


class Command(command.Command):
    help = "Run the periodic tasks with Celery: a worker and beat"

    def handle(self, **_: Any) -> None:
        if not settings.REDIS_URL:
            raise UserError("The worker needs a broker", "set REDIS_URL, or let `gpustats serve` run the tasks")
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        from gpustats.scheduling.celery_app import PROCESSES_PER_WORKER, app  # Celery is slow to import

        connections.close_all()
        options = [
            "--beat",
            # This scheduler keeps no file, so any number of workers can share a data folder.
            "--scheduler=gpustats.celery:Scheduler",
            f"--hostname=gpustats-{os.getpid()}@%h",
            f"--concurrency={PROCESSES_PER_WORKER}",
            "--without-mingle",
            "--without-gossip",
        ]
        app.start(["--quiet", "worker", *options])
