from typing import Any

from celery import Celery, beat
from django.conf import settings

from gpustats.scheduling import schedule

PROCESSES = 3  # so that a hung Slurm or mail server leaves capture one

app = Celery("gpustats", broker=settings.REDIS_URL, include=["gpustats.scheduling.distributed"])
app.conf.update(
    task_default_queue="gpustats",
    task_ignore_result=True,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_prefetch_multiplier=1,
    worker_hijack_root_logger=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    # A run that is still queued when the next is due has nothing to add.
    beat_schedule={
        path: {
            "task": "gpustats.periodic",
            "args": [path],
            "schedule": interval,
            "options": {"expires": max(interval, 10)},
        }
        for path, interval in schedule.tasks().items()
    },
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
def periodic(path: str) -> None:
    if path in schedule.tasks():
        schedule.run(path)
