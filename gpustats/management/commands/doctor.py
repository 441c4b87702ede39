from typing import Any

from django.core.management.base import CommandError, CommandParser

from gpustats.doctor import checks
from gpustats.lib import command
from gpustats.terminal import screen

STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "fault": "bold red", "skipped": "dim"}


class Command(command.Command):
    help = "Check each link from the GPUs to the database, and say how to fix it"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print the checks as JSON")

    def handle(self, **options: Any) -> None:
        results = checks.run()
        faults = [result.name for result in results if result.state == "fault"]
        if options["json"]:
            screen.show_json({"ok": not faults, "checks": [result.as_json() for result in results]})
        else:
            rows: list[list[screen.Cell]] = []
            for result in results:
                rows.append([screen.text(result.state, STYLES[result.state]), result.name, result.saw])
                if result.fix:
                    rows.append(["", "", screen.text(f"Fix: {result.fix}", "bold")])
            screen.show(screen.facts(rows))
        if faults:
            raise CommandError(f"These checks found a fault: {', '.join(faults)}; fix the first, then run this again.")
