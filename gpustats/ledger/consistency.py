"""Lets a reader see the ledger in one state, however many queries it makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import connection, transaction

_is_reading = ContextVar("is_reading", default=False)


@contextmanager
def one_state() -> Iterator[None]:
    """Hides what writers commit while the block runs. The block must not write, and holds no writer up."""
    if connection.in_atomic_block or _is_reading.get():
        yield
        return
    token = _is_reading.set(True)
    try:
        with _postgres_snapshot() if connection.vendor == "postgresql" else _sqlite_snapshot():
            yield
    finally:
        _is_reading.reset(token)


@contextmanager
def _postgres_snapshot() -> Iterator[None]:
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


@contextmanager
def _sqlite_snapshot() -> Iterator[None]:
    # Not `atomic`, which our settings make take the write lock.
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED")
    try:
        yield
    finally:
        connection.rollback()
