"""Lookups for the live routes, where compiling a QuerySet would cost more than running it."""

from functools import lru_cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model

M = TypeVar("M", bound=Model)


def rows(model: type[M], column: str = "", value: str = "") -> list[M]:
    """All rows, or those with one value in a text column."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.connection and not connection.health_check_done and not connection.in_atomic_block:
        # A request's first read can stand in for Django's check of a kept connection, which saves a round trip.
        connection.health_check_done = True
        try:
            return _read(connection, model, column, value)
        except (InterfaceError, OperationalError):
            connection.close()
    return _read(connection, model, column, value)


def _read(connection: BaseDatabaseWrapper, model: type[M], column: str, value: str) -> list[M]:
    sql, compiler, converters = _compiled(connection, model, column)
    with connection.cursor() as cursor:
        cursor.execute(sql, [value] if column else [])
        return [model(*row) for row in compiler.apply_converters(cursor.fetchall(), converters)]


@lru_cache(maxsize=128)
def _compiled(connection: BaseDatabaseWrapper, model: type[Model], column: str) -> tuple[str, Any, Any]:
    compiler = model._default_manager.filter(**{column: ""} if column else {}).query.get_compiler(connection=connection)
    sql, _ = compiler.as_sql()
    return sql, compiler, compiler.get_converters([selected[0] for selected in compiler.select])
