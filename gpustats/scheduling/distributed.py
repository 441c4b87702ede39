"""Spreads a backfill's hours over Celery workers.

Each hour has a key in Redis, which a worker renews while it works. If the worker dies the key lapses, and the hour is
sent again. Storing an hour twice does no harm.
"""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import cast

import redis
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections
from django.db.migrations.recorder import MigrationRecorder
from kombu.exceptions import OperationalError

from gpustats.celery import PROCESSES, app
from gpustats.ledger.ingest import backfill, fetch
from gpustats.lib import times
from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact

logger = logging.getLogger(__name__)
LAPSES_AFTER = 6
KEPT_FOR = 3600
MOST_DEATHS = 3  # of workers on one hour, after which it is likely the hour that kills them
WORKING, WITH_SAMPLES, EMPTY = "working", "with samples", "empty"


def _redis() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, decode_responses=True, socket_timeout=10)


def _database_mark() -> str:
    """When it was made: the same by whichever address a host reaches it."""
    return str(MigrationRecorder.Migration.objects.earliest("id").applied.timestamp())


@app.task(name="gpustats.backfill")
def read_hour(key: str, hour: int, fingerprint: str, database: str, overwrite: bool) -> None:
    with _redis() as store:
        if not store.set(key, WORKING, ex=LAPSES_AFTER, nx=True):
            return
        finished = threading.Event()

        def renew() -> None:
            while not finished.wait(1):
                store.set(key, WORKING, ex=LAPSES_AFTER)

        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        outcome = _read(hour, fingerprint, database, overwrite)
        finished.set()
        renewing.join()
        store.set(key, outcome, ex=KEPT_FOR)


def _read(hour: int, fingerprint: str, database: str, overwrite: bool) -> str:
    """The outcome, or what went wrong."""
    close_old_connections()
    try:
        if _database_mark() != database:
            return "its database differs from this command's; give both the same SLURM_JOB_METRICS_DATABASE_URL."
        with fetch.reader() as source:
            if source.fingerprint != fingerprint:
                return "its Prometheus or label filter differs from this command's; give both the same settings."
            return WITH_SAMPLES if dict(backfill.backfill(source, [hour], overwrite))[hour] else EMPTY
    except Exception as error:
        logger.error("Backfill failed: %s", error, exc_info=not isinstance(error, UserError | DatabaseError))
        return redact(str(error))


def spread(hours: list[int], fingerprint: str, overwrite: bool, pause: float) -> Iterator[tuple[int, bool]]:
    """Yields as `backfill.backfill` does, but in the order that hours finish."""
    if not settings.REDIS_URL:
        raise UserError("--distributed needs a broker; set REDIS_URL and start `gpustats worker`.")
    try:
        with _redis() as store:
            store.ping()
            yield from _spread(store, hours[::-1], (fingerprint, _database_mark(), overwrite), pause)
    except (redis.RedisError, OperationalError) as error:
        raise UserError(f"Redis failed ({error}); mend it and run this again, which goes on from here.") from None


def _spread(
    store: redis.Redis, waiting: list[int], how: tuple[str, str, bool], pause: float
) -> Iterator[tuple[int, bool]]:
    prefix = f"gpustats:backfill:{uuid.uuid4()}:"
    room = _room() if waiting else 0
    next_start = 0.0
    sent: dict[int, float] = {}  # when, by hour
    begun: set[int] = set()
    deaths: Counter[int] = Counter()

    def send(hour: int) -> None:
        read_hour.apply_async((f"{prefix}{hour}", hour, *how), expires=10 * LAPSES_AFTER)
        sent[hour] = time.monotonic()
        begun.discard(hour)

    while waiting or sent:
        while waiting and len(sent) < room and time.monotonic() >= next_start:
            send(waiting.pop())
            next_start = time.monotonic() + pause
        time.sleep(0.05)
        for hour, since in list(sent.items()):
            outcome = cast(str | None, store.get(f"{prefix}{hour}"))
            if outcome in (WITH_SAMPLES, EMPTY):
                del sent[hour]
                yield hour, outcome == WITH_SAMPLES
            elif outcome == WORKING:
                begun.add(hour)
            elif outcome is not None:
                raise UserError(f"A worker failed: {outcome}")
            elif time.monotonic() - since > LAPSES_AFTER:
                deaths[hour] += hour in begun
                if deaths[hour] == MOST_DEATHS:
                    raise UserError(f"Workers keep dying on the hour {times.iso(hour)}; check their logs and memory.")
                room = _room()
                send(hour)


def _room() -> int:
    """How many hours to have out at once, leaving each worker a process for capture."""
    workers = len(app.control.ping(timeout=1) or app.control.ping(timeout=10) or [])
    if not workers:
        raise UserError("No worker answers; start `gpustats worker` with the same REDIS_URL, and run this again.")
    return workers * (PROCESSES - 1)
