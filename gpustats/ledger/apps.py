from typing import Any

from django.apps import AppConfig
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_migrate


class LedgerConfig(AppConfig):
    name = "gpustats.ledger"

    def ready(self) -> None:
        post_migrate.connect(_after_migrating, sender=self)


def _after_migrating(**_: Any) -> None:
    from django.db import connection

    from gpustats.ledger.ingest import snapshots
    from gpustats.ledger.linking import changed_runs

    executor = MigrationExecutor(connection)
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        snapshots.adopt()
        changed_runs.catch_up()  # an upgrade may have asked for runs to be linked again
