"""What our management commands share."""

import argparse
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from gpustats.lib import times


class Command(BaseCommand):
    """Hides the options that Django adds to every command, none of which means anything here."""

    suppressed_base_arguments = {
        "--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--no-color", "--force-color",
    }  # fmt: skip
    requires_system_checks = []

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand, formatter_class=argparse.HelpFormatter, **options)


TIME_HELP = "2026-03-01, 2026-03-01T12:00:00Z, or an age such as 30d"


def start_time(text: str) -> float:
    return _time(text, end=False)


def end_time(text: str) -> float:
    return _time(text, end=True)


def _time(text: str, end: bool) -> float:
    try:
        return times.parse(text, end=end)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}.") from None


def add_range(parser: CommandParser) -> None:
    """Adds --from and --to, as the options `start` and `end`."""
    parser.add_argument("--from", dest="start", metavar="T", required=True, type=start_time, help=TIME_HELP)
    parser.add_argument("--to", dest="end", metavar="T", type=end_time, help="default: now; a date includes that day")
