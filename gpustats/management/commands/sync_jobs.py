from typing import Any

from gpustats.billing import account_sync
from gpustats.ledger.ingest import slurm
from gpustats.lib import command
from gpustats.lib.redaction import redact
from jobs.errors import SlurmError


class Command(command.Command):
    help = "Read what Slurm has recorded since the last sync"

    def handle(self, **_: Any) -> None:
        self.stdout.write(f"Slurm: {slurm.on_schedule()}.")
        try:
            account_sync.on_schedule()
        except SlurmError as error:
            self.stderr.write(redact(f"The jobs were read, but not the accounts: {error}"))
