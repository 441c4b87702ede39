"""Shares a window's shards among the Celery workers.

Each shard has a lease, which its reader replaces with the result. The process that wants the window reads shards too,
from the other end of the list, and any whose lease has lapsed. So it needs no other worker, and outlives any.
"""

import logging
import pickle
import time
import uuid
from typing import Any, cast

import redis
from django.conf import settings
from kombu.exceptions import OperationalError

from gpustats.ledger.ingest import fetch, shards
from gpustats.ledger.ingest.shards import Shard, ShardRead
from gpustats.lib.errors import UserError
from gpustats.scheduling import leases
from gpustats.scheduling.celery_app import app
from gpustats.telemetry.reader import Reader

logger = logging.getLogger(__name__)
MESSAGE_EXPIRY_SECONDS = 120
RESULT_KEPT_SECONDS = 900  # well past the message's expiry, so that a late message finds its shard taken
POLL_SECONDS = 0.05
TAKEN = b"taken"
RESULT_FORMAT = 2  # results are pickled, so raise this when a class in them moves or changes its fields


def _redis() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=10)


def _basis(reader: Reader) -> str:
    return f"{RESULT_FORMAT} {reader.fingerprint}"


@app.task(name="gpustats.shard")
def read_shard(key: str, basis: str, *fields: Any) -> None:
    """Reads one shard on a worker. Queued messages carry this task's name and arguments, so keep both."""
    with _redis() as store, fetch.reader() as reader:
        if _basis(reader) != basis or not leases.take(store, key):
            return
        try:
            with leases.renewed(store, key):
                result = shards.read(reader, Shard(*fields))
        except UserError as error:
            logger.warning("A shard is left to the process that asked for it: %s", error)
            store.delete(key)
        else:
            store.set(key, pickle.dumps(result), ex=RESULT_KEPT_SECONDS)


def read_all(reader: Reader, wanted: list[Shard]) -> list[ShardRead]:
    """Returns what `shards.read_in_turn` would."""
    results: dict[int, ShardRead] = {}
    try:
        with _redis() as store:
            _share(store, reader, wanted, results)
    except (redis.RedisError, OperationalError) as error:
        logger.warning("Redis failed, so this process reads the remaining shards alone: %s", error)
    return [results.get(position) or shards.read(reader, shard) for position, shard in enumerate(wanted)]


def _share(store: redis.Redis, reader: Reader, wanted: list[Shard], results: dict[int, ShardRead]) -> None:
    prefix = f"gpustats:shard:{uuid.uuid4()}:"
    for position, shard in enumerate(wanted):
        read_shard.apply_async((f"{prefix}{position}", _basis(reader), *shard), expires=MESSAGE_EXPIRY_SECONDS)
    while len(results) < len(wanted):
        for position in reversed(range(len(wanted))):
            if position not in results and (result := _result(store, f"{prefix}{position}", reader, wanted[position])):
                results[position] = result
        time.sleep(POLL_SECONDS)


def _result(store: redis.Redis, key: str, reader: Reader, shard: Shard) -> ShardRead | None:
    """Returns a shard's result, reading it here if nobody has its lease. None means that a worker is on it."""
    if store.set(key, TAKEN, ex=RESULT_KEPT_SECONDS, nx=True):
        return shards.read(reader, shard)
    stored = cast(bytes | None, store.get(key))
    if stored is None or stored == leases.WORKING.encode():
        return None
    store.set(key, TAKEN, ex=RESULT_KEPT_SECONDS)
    return cast(ShardRead, pickle.loads(stored))
