"""Records how recurring work goes, and limits how often callers may start it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import F

from gpustats.ledger.models import Task
from gpustats.lib.redaction import redact

MAX_ERROR_CHARACTERS = 1000


@contextmanager
def recorded(name: str) -> Iterator[None]:
    """Records the outcome of the work inside. Enter it first, so that no step can fail unseen."""
    started_at = time.time()
    try:
        yield
    except Exception as error:
        with suppress(DatabaseError):  # it may be the database that failed
            if not connection.in_atomic_block:
                connection.close_if_unusable_or_obsolete()
            _count_run(name, started_at=started_at, error=_describe(error), failures=F("failures") + 1)
        raise
    now = time.time()
    _count_run(name, started_at=started_at, succeeded_at=now, seconds=now - started_at, error="")


def _count_run(name: str, **outcome: object) -> None:
    if settings.HISTORY_ENABLED:
        Task.objects.get_or_create(name=name)
        Task.objects.filter(name=name).update(runs=F("runs") + 1, **outcome)


def _describe(error: Exception) -> str:
    """Returns a message that the database takes. It is never empty, which would read as success."""
    message = redact(str(error)).strip() or type(error).__name__
    return "".join(letter if letter.isprintable() else " " for letter in message[:MAX_ERROR_CHARACTERS])


def claim(name: str, every: float) -> float:
    """Returns 0 to one caller in any `every` seconds, and to the others how long to wait."""
    task, _ = Task.objects.get_or_create(name=name)
    now = time.time()
    was_claimed_lately = now - every < task.started_at <= now + every  # any later, and a clock was ahead
    if was_claimed_lately:
        return min(task.started_at + every - now, every)
    is_first = Task.objects.filter(name=name, started_at=task.started_at).update(started_at=now)
    return 0 if is_first else every


def release(name: str) -> None:
    """Gives up a claim, so that the next caller need not wait."""
    Task.objects.filter(name=name).update(started_at=0)
