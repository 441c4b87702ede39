import sys
from typing import Any

from django.core.management.base import CommandParser
from rich.console import Console
from rich.progress import Progress

from gpustats.ledger.models import Job
from gpustats.lib import command
from gpustats.moving import move


class Command(command.Command):
    help = "Copy this site from SQLite to an empty PostgreSQL database"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("url", metavar="URL", help="such as postgres://gpustats@db.example.org/gpustats")

    def handle(self, *, url: str, **_: Any) -> None:
        with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("Copying rows", total=None)
            counts = move.move(url, lambda copied, total: bar.update(task, completed=copied, total=total))
        rows = sum(counts.values())
        self.stdout.write(
            f"Copied {rows:,} rows, with {counts[Job._meta.db_table]:,} jobs. All counts and totals agree."
        )
        self.stdout.write(f"Now set {move.SETTING} to that URL, and start the service. The SQLite file is unchanged.")
