"""Records how recurring work goes, and limits how often callers may start it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error as DatabaseError
from django.db.models import F

from gpustats.ledger.models import Task
from gpustats.redaction import redact


@contextmanager
def recorded(name: str) -> Iterator[None]:
    began = time.time()
    Task.objects.get_or_create(name=name)
    task = Task.objects.filter(name=name)
    try:
        yield
    except Exception as error:
        with suppress(DatabaseError):  # it may be the database that failed
            task.update(started_at=began, error=redact(str(error)), runs=F("runs") + 1, failures=F("failures") + 1)
        raise
    now = time.time()
    task.update(started_at=began, succeeded_at=now, seconds=now - began, error="", runs=F("runs") + 1)


def claim(name: str, every: float) -> float:
    """Returns 0 to one caller in any `every` seconds, and to the others how long to wait."""
    task, _ = Task.objects.get_or_create(name=name)
    now = time.time()
    if now - every < task.started_at <= now + every:
        return min(task.started_at + every - now, every)
    return 0 if Task.objects.filter(name=name, started_at=task.started_at).update(started_at=now) else every


def release(name: str) -> None:
    Task.objects.filter(name=name).update(started_at=0)
