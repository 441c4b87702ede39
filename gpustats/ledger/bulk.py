"""Writes and walks many rows at a time."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import orjson
from django.db import connection

T = TypeVar("T")
ROWS_AT_ONCE = 5000


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Millions of short-lived lists make the collector take most of the time, and none of them is in a cycle."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def batches(items: Iterable[T], size: int = ROWS_AT_ONCE) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def write(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]], key: Sequence[str] = ()) -> None:
    """Inserts rows; with a `key`, one that exists is updated."""
    quote = connection.ops.quote_name
    names = ", ".join(map(quote, columns))
    changes = ", ".join(f"{quote(name)} = excluded.{quote(name)}" for name in columns if name not in key)
    conflict = f"ON CONFLICT ({', '.join(map(quote, key))}) DO UPDATE SET {changes}" if key else ""
    with connection.cursor() as cursor:
        for batch in batches(rows):
            if connection.vendor == "postgresql":
                # One JSON parameter is several times quicker than a parameter for each value.
                records = orjson.dumps([dict(zip(columns, row, strict=True)) for row in batch], default=_bytea)
                source = f"SELECT {names} FROM json_populate_recordset(NULL::{table}, %s)"
                cursor.execute(f"INSERT INTO {table} ({names}) {source} {conflict}", [records.decode()])
            else:
                marks = ", ".join(["%s"] * len(columns))
                cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks}) {conflict}", batch)


def _bytea(value: bytes) -> str:
    return "\\x" + value.hex()
