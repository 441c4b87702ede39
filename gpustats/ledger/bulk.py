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
    """Pauses the collector, which would spend most of the time on short-lived lists that form no cycle."""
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
    names = _quoted(columns)
    insert = f"INSERT INTO {table} ({names})"
    on_conflict = _on_conflict(columns, key)
    with connection.cursor() as cursor:
        for batch in batches(rows):
            if connection.vendor == "postgresql":
                select = f"SELECT {names} FROM json_populate_recordset(NULL::{table}, %s)"
                cursor.execute(f"{insert} {select} {on_conflict}", [_records(columns, batch)])
            else:
                placeholders = ", ".join(["%s"] * len(columns))
                cursor.executemany(f"{insert} VALUES ({placeholders}) {on_conflict}", batch)


def update(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Sets some columns of stored rows, which is quicker than `write`. The last column is the key."""
    *names, key = map(connection.ops.quote_name, columns)
    with connection.cursor() as cursor:
        for batch in batches(rows):
            if connection.vendor == "postgresql":
                assignments = ", ".join(f"{name} = given.{name}" for name in names)
                given = f"json_populate_recordset(NULL::{table}, %s) AS given"
                statement = f"UPDATE {table} SET {assignments} FROM {given} WHERE {table}.{key} = given.{key}"
                cursor.execute(statement, [_records(columns, batch)])
            else:
                assignments = ", ".join(f"{name} = %s" for name in names)
                cursor.executemany(f"UPDATE {table} SET {assignments} WHERE {key} = %s", batch)


def _records(columns: Sequence[str], rows: list[Sequence[Any]]) -> str:
    """Returns rows as JSON. One such parameter is several times quicker than a parameter for each value."""
    return orjson.dumps([dict(zip(columns, row, strict=True)) for row in rows], default=_bytea).decode()


def _on_conflict(columns: Sequence[str], key: Sequence[str]) -> str:
    if not key:
        return ""
    other_names = [connection.ops.quote_name(column) for column in columns if column not in key]
    assignments = ", ".join(f"{name} = excluded.{name}" for name in other_names)
    return f"ON CONFLICT ({_quoted(key)}) DO UPDATE SET {assignments}"


def _quoted(columns: Sequence[str]) -> str:
    return ", ".join(connection.ops.quote_name(column) for column in columns)


def _bytea(value: bytes) -> str:
    return "\\x" + value.hex()
