from typing import Any

from django.core.management.base import CommandParser

from gpustats.billing import log
from gpustats.billing.lines import counted
from gpustats.lib import command
from gpustats.removal import removing


class Command(command.Command):
    help = "Remove a person who has left"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", metavar="{remove}", required=True)
        remove = actions.add_parser("remove", help="end their account, sessions, tokens and grants")
        remove.add_argument("name", help="their Slurm or sign-in name")
        remove.add_argument(
            "--anonymize", action="store_true", help="also take out their name, job names and paths, for good"
        )
        remove.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")

    def handle(self, *, name: str, anonymize: bool, dry_run: bool, **_: Any) -> None:
        if dry_run:
            plan = removing.plan(removing.find(name), anonymize)
            verb = "anonymize" if anonymize else "leave the name on"
            self.stdout.write(f"This would remove {name}, and {verb} {counted(plan.job_count, 'job')}.")
        else:
            removal = removing.remove(name, anonymize, log.command_actor())
            plan = removal.plan
            self.stdout.write(removing.summary(name, removal))
        if plan.ends:
            self.stdout.write("It would end:" if dry_run else "Ended:")
        for line in plan.ends:
            self.stdout.write(f"  {line}")
        for caution in plan.cautions:
            self.stdout.write(caution)
