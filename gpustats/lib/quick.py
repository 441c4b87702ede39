"""Lookups for the live routes, where compiling a QuerySet would cost more than running it.

This uses Django's internals, as Manager.raw() with Django's own check of the connection takes twice as long, and the
node route has no time to spare. Keep those internals to this file.
"""

from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.db.models.sql.compiler import SQLCompiler

M = TypeVar("M", bound=Model)


class CompiledQuery(NamedTuple):
    sql: str
    compiler: SQLCompiler
    converters: Any  # from the database's values to Python's


def rows(model: type[M], column: str = "", value: str | int = "") -> list[M]:
    """Returns all rows, or those with one value in a column."""
    connection = connections[DEFAULT_DB_ALIAS]
    is_unchecked = connection.connection and not connection.health_check_done
    if is_unchecked and not connection.in_atomic_block:
        # A request's first read can stand in for Django's check of a kept connection, which saves a round trip.
        connection.health_check_done = True
        try:
            return _read(connection, model, column, value)
        except (InterfaceError, OperationalError):
            connection.close()
    return _read(connection, model, column, value)


def rows_in(model: type[M], column: str, values: list[int]) -> list[M]:
    """Returns the rows with any of some thousand values in a column. A live route asks for just one."""
    if len(values) == 1:
        return rows(model, column, values[0])
    return list(model._default_manager.filter(**{f"{column}__in": values}))


def _read(connection: BaseDatabaseWrapper, model: type[M], column: str, value: str | int) -> list[M]:
    query = _compile(connection, model, column)
    with connection.cursor() as cursor:
        cursor.execute(query.sql, [value] if column else [])
        converted = query.compiler.apply_converters(cursor.fetchall(), query.converters)
        return [model(*row) for row in converted]


@lru_cache(maxsize=128)
def _compile(connection: BaseDatabaseWrapper, model: type[Model], column: str) -> CompiledQuery:
    queryset = model._default_manager.all()
    if column:
        queryset = queryset.filter(**{column: "0"})  # a placeholder: only the SQL is kept
    compiler = queryset.query.get_compiler(connection=connection)
    sql, _ = compiler.as_sql()
    expressions = [expression for expression, _sql, _alias in compiler.select]
    return CompiledQuery(sql, compiler, compiler.get_converters(expressions))
