from typing import Any

from django.core.management.base import CommandParser

from gpustats.billing import account_sync, log
from gpustats.ledger.management.commands.import_jobs import cluster_name, open_input
from gpustats.lib import command
from jobs import associations


class Command(command.Command):
    help = "Read Slurm's tree of accounts, or their coordinators, from a file"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="sacctmgr's parsable text, or slurmrestd's JSON; - is stdin")
        parser.add_argument("--cluster", metavar="C", default="", help="for rows that name none")

    def handle(self, *, file: str, cluster: str, **_: Any) -> None:
        with open_input(file) as stream:
            listing = associations.read_file(stream)
        for sentence in account_sync.import_listing(listing, log.command_actor(), cluster_name(cluster)):
            self.stdout.write(sentence)
