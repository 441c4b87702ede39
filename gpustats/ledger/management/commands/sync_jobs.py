from typing import Any

from gpustats.ledger.ingest import slurm
from gpustats.lib import command


class Command(command.Command):
    help = "Read what Slurm has recorded since the last sync"

    def handle(self, **_: Any) -> None:
        self.stdout.write(f"Slurm: {slurm.on_schedule()}.")
