from typing import Any

from django.apps import AppConfig
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_migrate


class LedgerConfig(AppConfig):
    name = "gpustats.ledger"

    def ready(self) -> None:
        post_migrate.connect(_take_over_legacy_table, sender=self)


def _take_over_legacy_table(**_: Any) -> None:
    from django.db import connection

    from gpustats.ledger import snapshots

    executor = MigrationExecutor(connection)
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        snapshots.adopt()
