"""The Celery application, and the beat schedule of the periodic tasks."""

from typing import Any

from celery import Celery, beat
from django.conf import settings

from gpustats.scheduling import schedule

PROCESSES_PER_WORKER = 3  # so that a hung Slurm or mail server leaves capture one
SHORTEST_EXPIRY_SECONDS = 10


def _beat_entry(key: str, interval: float) -> dict[str, Any]:
    # A run that is still queued when the next is due has nothing to add.
    expires = max(interval, SHORTEST_EXPIRY_SECONDS)
    return {"task": "gpustats.periodic", "args": [key], "schedule": interval, "options": {"expires": expires}}


app = Celery(
    "gpustats",
    broker=settings.REDIS_URL,
    include=["gpustats.scheduling.distributed", "gpustats.scheduling.shared_shards"],
)
app.conf.update(
    task_default_queue="gpustats",
    task_ignore_result=True,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_prefetch_multiplier=1,
    worker_hijack_root_logger=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    beat_schedule={key: _beat_entry(key, interval) for key, interval in schedule.tasks().items()},
)


class Scheduler(beat.Scheduler):
    """Goes on after the clock is set back. Celery's own waits until the time of its last runs comes again."""

    def tick(self, *arguments: Any, **options: Any) -> Any:
        for entry in self.schedule.values():
            if entry.last_run_at and entry.last_run_at > self.app.now():
                entry.last_run_at = self.app.now()
                self.populate_heap()
        return super().tick(*arguments, **options)


@app.task(name="gpustats.periodic")
def periodic(key: str) -> None:
    # These import models, and this module.
    from gpustats.ledger.ingest import shards
    from gpustats.scheduling import shared_shards

    if key in schedule.tasks():
        with shards.read_by(shared_shards.read_all):
            schedule.run(key)
