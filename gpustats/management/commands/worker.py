import os
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db import connections

from gpustats.lib import command


class Command(command.Command):
    help = "Run the periodic tasks with Celery: a worker and beat"

    def handle(self, **_: Any) -> None:
        if not settings.REDIS_URL:
            raise CommandError("The worker needs a broker; set REDIS_URL, or let `gpustats serve` run the tasks.")
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        from gpustats.celery import PROCESSES, app

        connections.close_all()
        # This scheduler keeps no file, so any number of workers can share a data folder.
        beat = ["--beat", "--scheduler=gpustats.celery:Scheduler"]
        name = f"--hostname=gpustats-{os.getpid()}@%h"
        app.start(
            ["--quiet", "worker", *beat, name, f"--concurrency={PROCESSES}", "--without-mingle", "--without-gossip"]
        )
