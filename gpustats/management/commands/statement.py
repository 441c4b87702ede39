from typing import Any

import orjson
from django.core.management.base import CommandParser

from gpustats.billing import adjustments, closing, log, months
from gpustats.ledger.ingest.history import require_history
from gpustats.lib import command
from gpustats.lib.errors import UserError
from gpustats.reports import params, statement_csv, statement_mail, statements
from gpustats.reports.csv_text import csv_text
from gpustats.reports.statements import ADMIN
from gpustats.terminal import statement as terminal

MONTH_HELP = "such as 2026-03"


class Command(command.Command):
    help = "Preview, close, show and mail monthly statements"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        show = actions.add_parser("show", help="show a month; an open one is a preview")
        show.add_argument("month", metavar="MONTH", help=MONTH_HELP)
        show.add_argument("--account", type=params.owner, help="only this account and those below it; - is none")
        formats = show.add_mutually_exclusive_group()
        formats.add_argument("--json", action="store_true", help="print it as the API gives it")
        formats.add_argument("--csv", action="store_true", help="print a row for each line")
        actions.add_parser("list", help="list the months, with their totals")
        close = actions.add_parser("close", help="close a month for good")
        close.add_argument("month", metavar="MONTH", help=MONTH_HELP)
        close.add_argument("--force", action="store_true", help="close it even if something is missing")
        mail = actions.add_parser("mail", help="mail a closed month to each account's contacts, once")
        mail.add_argument("month", metavar="MONTH", help=MONTH_HELP)

    def handle(self, *, action: str, **options: Any) -> None:
        require_history()
        if action == "list":
            terminal.show_list(statements.summaries(ADMIN))
        elif action == "close":
            closing.close(options["month"], log.command_actor(), options["force"])
            terminal.show_closed(statements.statement(ADMIN, options["month"]))
        elif action == "mail":
            self._mail(options["month"])
        else:
            self._show(months.parse(options["month"]), options["account"], options["json"], options["csv"])

    def _mail(self, month: str) -> None:
        outcome = statement_mail.send_missing(month, log.command_actor())
        terminal.show_mailing(statement_mail.mailing(month), outcome)
        if outcome.failures:
            raise UserError("Some mail failed", "fix the cause and run this again, which sends only what is missing")

    def _show(self, month: str, account: str | None, as_json: bool, as_csv: bool) -> None:
        if account:
            adjustments.check_account(account)
        statement = statements.statement(ADMIN, month, account)
        if as_json:
            self.stdout.write(orjson.dumps(statement, option=orjson.OPT_INDENT_2).decode())
        elif as_csv:
            for chunk in csv_text(statement_csv.LINE_COLUMNS, statement_csv.line_rows(statement)):
                self.stdout.write(chunk, ending="")
        else:
            terminal.show(statement, statements.closability(month))
