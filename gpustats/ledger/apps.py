from typing import Any

from django.apps import AppConfig
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_migrate


class LedgerConfig(AppConfig):
    name = "gpustats.ledger"

    def ready(self) -> None:
        post_migrate.connect(_after_migrating, sender=self)


def _after_migrating(**_: Any) -> None:
    """Adopts the original's history, once every table is up to date."""
    # These import models, which cannot be done while the apps are being loaded.
    from gpustats.ledger.ingest import snapshots
    from gpustats.ledger.linking import changed_runs

    executor = MigrationExecutor(connection)
    unapplied_migrations = executor.migration_plan(executor.loader.graph.leaf_nodes())
    if not unapplied_migrations:
        snapshots.adopt()
        changed_runs.catch_up()  # an upgrade may have asked for runs to be linked again
