import argparse
import re
import time
from datetime import UTC, datetime
from typing import Any

from django.core.management.base import CommandError, CommandParser

from gpustats.access.models import Role, Token
from gpustats.lib import command, times
from gpustats.lib.errors import UserError


def expiry(text: str) -> datetime:
    """Parses a date, or a length of time from now. A bare number is days."""
    if re.fullmatch(r"[0-9]{1,5}", text.strip()):
        text = f"{text.strip()}d"
    try:
        moment = time.time() + min(times.duration(text), times.LATEST)
    except ValueError:
        moment = command.end_time(text)
    return datetime.fromtimestamp(moment, UTC)


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}Z" if moment else "never"


class Command(command.Command):
    help = "Create, list and revoke API tokens"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", metavar="{create,list,revoke}", required=True)
        create = actions.add_parser("create", help="print a new token, which is never shown again")
        create.add_argument("name", help="for the role user, the Slurm user name")
        create.add_argument("--role", required=True, choices=Role.values)
        create.add_argument("--expires", metavar="D", type=expiry, help="its last day, or a time from now such as 90d")
        actions.add_parser("list", help="list tokens with their last use")
        revoke = actions.add_parser("revoke", help="make tokens stop working")
        revoke.add_argument("name", help="every token with this name, or one by its id in `token list`")

    def handle(self, *, action: str, **options: Any) -> None:
        getattr(self, action)(argparse.Namespace(**options))

    def create(self, options: argparse.Namespace) -> None:
        name = options.name.strip()
        if not 0 < len(name) <= 150 or not name.isprintable():
            raise CommandError("A token's name must be 1 to 150 printable characters.")
        token = Token(name=name, role=options.role, expires=options.expires)
        secret = token.set_secret()
        token.save()
        if token.status == "expired":
            self.stderr.write("That date has passed, so this token does not work.")
        if token.status == "inactive":
            self.stderr.write("That user is deactivated, so this token does not work. Reactivate them, then make one.")
        self.stdout.write(secret)

    def list(self, _: argparse.Namespace) -> None:
        rows = [("ID", "NAME", "ROLE", "STATUS", "EXPIRES", "LAST USED")]
        for token in Token.objects.order_by("id"):
            expires = _when(token.expires)
            last_used = _when(token.last_used)
            rows.append((str(token.id), token.name, token.role, token.status, expires, last_used))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
            self.stdout.write("  ".join(cells).rstrip())

    def revoke(self, options: argparse.Namespace) -> None:
        tokens = Token.objects.filter(name=options.name)
        if not tokens and re.fullmatch(r"[0-9]{1,18}", options.name):
            tokens = Token.objects.filter(id=options.name)
        if not tokens:
            raise UserError(f"No token has the name or id {options.name!r}", "`gpustats token list` shows them")
        count = tokens.update(is_revoked=True)
        self.stdout.write(f"Revoked {count} token(s).")
