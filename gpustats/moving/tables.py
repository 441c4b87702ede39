"""Copies one table from SQLite to PostgreSQL, and checks the copy."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper

from gpustats.ledger import bulk
from gpustats.lib.errors import UserError

WHOLE_NUMBERS = ("smallint", "integer", "bigint")
NUMBERS = (*WHOLE_NUMBERS, "double precision", "numeric")
COLUMN_TYPES = """SELECT column_name, data_type FROM information_schema.columns
    WHERE table_schema = current_schema() AND table_name = %s ORDER BY ordinal_position"""


class Column(NamedTuple):
    name: str  # quoted
    kind: str  # PostgreSQL's type

    @property
    def in_sqlite(self) -> str:
        if self.kind not in WHOLE_NUMBERS:
            return self.name
        # SQLite keeps a fraction that it is given for a whole number, which PostgreSQL rounds.
        return f"CASE typeof({self.name}) WHEN 'real' THEN CAST(round({self.name}) AS INTEGER) ELSE {self.name} END"


def row_count(database: BaseDatabaseWrapper, table: str) -> int:
    with database.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {table}")
        return int(cursor.fetchone()[0])


def columns_of(target: BaseDatabaseWrapper, table: str) -> list[Column]:
    with target.cursor() as cursor:
        cursor.execute(COLUMN_TYPES, [table])
        return [Column(target.ops.quote_name(name), kind) for name, kind in cursor.fetchall()]


def copy(target: BaseDatabaseWrapper, table: str, columns: list[Column]) -> Iterator[int]:
    """Copies the rows, and yields the size of each batch."""
    names = ", ".join(column.name for column in columns)
    with connection.cursor() as rows, target.cursor() as cursor:
        rows.execute(f"SELECT {', '.join(column.in_sqlite for column in columns)} FROM {table}")
        with target.wrap_database_errors, cursor.copy(f"COPY {table} ({names}) FROM STDIN") as stream:
            while batch := rows.fetchmany(bulk.ROWS_AT_ONCE):
                for row in batch:
                    stream.write_row(row)
                yield len(batch)


def check(target: BaseDatabaseWrapper, table: str, columns: list[Column]) -> None:
    """Raises UserError unless both have as many rows, and each column of numbers or bytes has the same total."""
    terms = {"rows": ("1", "1")}  # what to add up in SQLite, and in PostgreSQL
    for column in columns:
        if column.kind in NUMBERS:
            terms[column.name] = column.in_sqlite, column.name
        elif column.kind == "bytea":
            terms[column.name] = (f"length({column.name})",) * 2
    with connection.cursor() as source, target.cursor() as copied:
        source.execute(f"SELECT {', '.join(f'total({term})' for term, _ in terms.values())} FROM {table}")
        copied.execute(f"SELECT {', '.join(f'sum({term})' for _, term in terms.values())} FROM {table}")
        for name, ours, theirs in zip(terms, source.fetchone(), copied.fetchone(), strict=True):
            if not math.isclose(ours or 0, theirs or 0, rel_tol=1e-10, abs_tol=1e-6):
                raise UserError(f"In {table}, the total of {name} is {ours} here but {theirs} there, so nothing moved.")
