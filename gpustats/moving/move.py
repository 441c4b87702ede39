"""The steps of a move. The source is only read, and the target gets all of it or none."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.apps import apps
from django.core.management.color import no_style
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.utils import ConnectionHandler

from gpustats.config import parsers
from gpustats.ledger.linking import legacy_table
from gpustats.lib.errors import UserError, first_line
from gpustats.moving import tables

SETTING = "SLURM_JOB_METRICS_DATABASE_URL"
# `migrate` fills these by itself, so rows in them are nobody's data.
FILLED_BY_MIGRATING = {"django_content_type", "auth_permission", "auth_group", "gpustats_state", "gpustats_task"}

Progress = Callable[[int, int], None]  # takes the rows copied so far, and the number in all


def move(url: str, progress: Progress) -> dict[str, int]:
    """Copies this site's database to an empty PostgreSQL one, and returns the rows of each table."""
    _require_current_sqlite()
    with _connected(url) as target:
        _require_empty(target)
        _migrate(url)
        # SQLite's write lock, so that nothing is stored meanwhile and left behind.
        with transaction.atomic():
            counts = {table: tables.row_count(connection, table) for table in _our_tables()}
            _copy_all(target, counts, progress)
    return counts


def _our_tables() -> list[str]:
    models = apps.get_models(include_auto_created=True)
    return sorted({legacy_table.TABLE, *(model._meta.db_table for model in models)})


def _require_current_sqlite() -> None:
    if connection.vendor != "sqlite":
        raise UserError("This site is already on PostgreSQL", f"to move from SQLite, unset {SETTING}")
    path = Path(connection.settings_dict["NAME"])
    if not path.exists():
        raise UserError(f"There is no database at {path}", "run this with the service's GPUSTATS_DATA_DIR")
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise UserError("The database is not up to date", "run `gpustats migrate` first")


@contextmanager
def _connected(url: str) -> Iterator[BaseDatabaseWrapper]:
    try:
        target = ConnectionHandler({"default": parsers.database(url)})["default"]
    except ValueError as error:
        raise UserError(f"The URL is not valid: {error}.") from None
    try:
        yield target
    except DatabaseError as error:
        raise UserError(
            f"The move failed ({first_line(error)})", "nothing moved, so fix that and run it again"
        ) from None
    finally:
        target.close()  # which rolls back whatever was not committed


def _require_empty(target: BaseDatabaseWrapper) -> None:
    present = set(target.introspection.table_names())
    for table in _our_tables():
        if table in present and table not in FILLED_BY_MIGRATING and tables.row_count(target, table):
            raise UserError(f"The target already holds data, in {table}", "give the URL of an empty database")


def _migrate(url: str) -> None:
    """Runs in a process of its own, since our migrations work on the site's one database."""
    command = [sys.executable, "-m", "gpustats", "migrate"]
    done = subprocess.run(command, env=os.environ | {SETTING: url}, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"The target's tables could not be made: {done.stderr.strip()}")


def _copy_all(target: BaseDatabaseWrapper, counts: dict[str, int], progress: Progress) -> None:
    target.set_autocommit(False)
    with target.cursor() as cursor:
        cursor.execute(f"LOCK {', '.join(counts)}")
        _require_empty(target)  # again, now that nobody else can write
        cursor.execute(f"TRUNCATE {', '.join(counts)}")
        copied = 0
        for table in counts:
            columns = tables.columns_of(target, table)
            for batch_size in tables.copy(target, table, columns):
                copied += batch_size
                progress(copied, sum(counts.values()))
            tables.check(target, table, columns)
        for statement in target.ops.sequence_reset_sql(no_style(), list(apps.get_models(include_auto_created=True))):
            cursor.execute(statement)
        cursor.execute(f"ANALYZE {', '.join(counts)}")
    target.commit()
