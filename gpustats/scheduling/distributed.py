"""Spreads a backfill's hours over Celery workers.

Each hour has a lease: a key in Redis, which a worker renews while it works and then sets to the outcome. If the worker
dies the lease lapses, and the hour is sent again. Storing an hour twice does no harm.

Celery's acks_late would not do. With Redis it took 97 s to send a dead worker's task again, at a visibility timeout
of 6 s, and reject_on_worker_lost puts no limit on a task that kills whoever runs it.
"""

import logging
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterator
from typing import cast

import redis
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections
from django.db.migrations.recorder import MigrationRecorder
from kombu.exceptions import OperationalError

from gpustats.ledger.ingest import backfill, fetch
from gpustats.lib import times
from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact
from gpustats.scheduling import leases
from gpustats.scheduling.celery_app import PROCESSES_PER_WORKER, app
from gpustats.scheduling.leases import LEASE_SECONDS, WORKING

logger = logging.getLogger(__name__)
MESSAGE_EXPIRY_SECONDS = 60
OUTCOME_KEPT_SECONDS = 3600
POLL_SECONDS = 0.05
MOST_DEATHS_PER_HOUR = 3  # after which it is likely the hour that kills the workers

# What an hour's key holds after WORKING. Anything else is the text of an error.
WITH_SAMPLES = "with samples"
EMPTY = "empty"


def _redis() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, decode_responses=True, socket_timeout=10)


def _database_mark() -> str:
    """Returns when the database was made, which identifies it by whichever address a host reaches it."""
    return str(MigrationRecorder.Migration.objects.earliest("id").applied.timestamp())


@app.task(name="gpustats.backfill")
def read_hour(key: str, hour: int, fingerprint: str, database: str, overwrite: bool) -> None:
    """Backfills one hour on a worker. Queued messages carry this task's name and arguments, so keep both."""
    with _redis() as store:
        if not leases.take(store, key):
            return
        with leases.renewed(store, key):
            outcome = _read(hour, fingerprint, database, overwrite)
        store.set(key, outcome, ex=OUTCOME_KEPT_SECONDS)


def _read(hour: int, fingerprint: str, database: str, overwrite: bool) -> str:
    """Returns WITH_SAMPLES or EMPTY, or else what went wrong."""
    close_old_connections()
    try:
        if _database_mark() != database:
            return "its database differs from this command's; give both the same SLURM_JOB_METRICS_DATABASE_URL."
        with fetch.reader() as source:
            if source.fingerprint != fingerprint:
                return "its Prometheus or label filter differs from this command's; give both the same settings."
            had_samples = dict(backfill.backfill(source, [hour], overwrite))
        return WITH_SAMPLES if had_samples[hour] else EMPTY
    except Exception as error:
        logger.error("Backfill failed: %s", error, exc_info=not isinstance(error, UserError | DatabaseError))
        return redact(str(error))


def spread(hours: list[int], fingerprint: str, overwrite: bool, pause: float) -> Iterator[tuple[int, bool]]:
    """Yields as `backfill.backfill` does, but in the order that hours finish."""
    if not settings.REDIS_URL:
        raise UserError("--distributed needs a broker", "set REDIS_URL and start `gpustats worker`")
    try:
        with _redis() as store:
            store.ping()
            yield from _Dispatcher(store, fingerprint, overwrite).run(hours, pause)
    except (redis.RedisError, OperationalError) as error:
        raise UserError(f"Redis failed ({error})", "fix it and run this again, which goes on from here") from None


class _Dispatcher:
    """Sends hours to the workers, and watches their leases."""

    def __init__(self, store: redis.Redis, fingerprint: str, overwrite: bool) -> None:
        self.store = store
        self.fingerprint = fingerprint
        self.overwrite = overwrite
        self.database = _database_mark()
        self.key_prefix = f"gpustats:backfill:{uuid.uuid4()}:"
        self.most_at_once = 0
        self.sent_at: dict[int, float] = {}  # by each hour that is out
        self.begun: set[int] = set()
        self.deaths: Counter[int] = Counter()

    def run(self, hours: list[int], pause: float) -> Iterator[tuple[int, bool]]:
        if not hours:
            return
        self.most_at_once = _free_processes()
        waiting = deque(hours)
        next_start = 0.0
        while waiting or self.sent_at:
            while waiting and len(self.sent_at) < self.most_at_once and time.monotonic() >= next_start:
                self._send(waiting.popleft())
                next_start = time.monotonic() + pause
            time.sleep(POLL_SECONDS)
            yield from self._collect_finished()

    def _key(self, hour: int) -> str:
        return f"{self.key_prefix}{hour}"

    def _send(self, hour: int) -> None:
        arguments = (self._key(hour), hour, self.fingerprint, self.database, self.overwrite)
        read_hour.apply_async(arguments, expires=MESSAGE_EXPIRY_SECONDS)
        self.sent_at[hour] = time.monotonic()
        self.begun.discard(hour)

    def _collect_finished(self) -> Iterator[tuple[int, bool]]:
        for hour, sent_at in list(self.sent_at.items()):
            outcome = cast(str | None, self.store.get(self._key(hour)))
            if outcome in (WITH_SAMPLES, EMPTY):
                del self.sent_at[hour]
                yield hour, outcome == WITH_SAMPLES
            elif outcome == WORKING:
                self.begun.add(hour)
            elif outcome is not None:
                raise UserError(f"A worker failed: {outcome}")
            elif time.monotonic() - sent_at > LEASE_SECONDS:
                self._send_again(hour)

    def _send_again(self, hour: int) -> None:
        if hour in self.begun:
            self.deaths[hour] += 1
        if self.deaths[hour] == MOST_DEATHS_PER_HOUR:
            raise UserError(f"Workers keep dying on the hour {times.iso(hour)}", "check their logs and memory")
        self.most_at_once = _free_processes()
        self._send(hour)


def _free_processes() -> int:
    """Returns how many hours to have out at once, leaving each worker a process for capture."""
    workers = app.control.ping(timeout=1) or app.control.ping(timeout=10)
    if not workers:
        raise UserError("No worker answers", "start `gpustats worker` with the same REDIS_URL, and run this again")
    return len(workers) * (PROCESSES_PER_WORKER - 1)
