import argparse
from datetime import date
from typing import Any

from django.core.management.base import CommandParser

from gpustats.billing import log, price_changes, price_names
from gpustats.ledger.models import Price
from gpustats.lib import command


def day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-03-01.") from None


class Command(command.Command):
    help = "Set, list and delete prices per GPU-hour"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("set", help="set a price from a day on")
        add.add_argument("amount", help="per GPU-hour, such as 2.50")
        add.add_argument("--from", dest="since", metavar="DATE", required=True, type=day)
        add.add_argument("--model", default="", help="whole words of its name, such as A100; default: any")
        for option in ("--partition", "--qos", "--cluster"):
            add.add_argument(option, default="", help="default: any")
        actions.add_parser("list", help="list the prices")
        delete = actions.add_parser("delete", help="delete a price")
        delete.add_argument("id", type=int, help="from `price list`")
        for action in (add, delete):
            action.add_argument("--retroactive", action="store_true", help="allow it to change a closed month's price")

    def handle(self, *, action: str, **options: Any) -> None:
        if action == "set":
            self._set(options)
        elif action == "delete":
            price_changes.delete_prices([options["id"]], log.command_actor(), options["retroactive"])
        for price in Price.objects.order_by(*Price.SUBJECT_FIELDS, "since"):
            self.stdout.write(f"{price.id:<3} {price}")

    def _set(self, options: dict[str, Any]) -> None:
        names = {field: options[field].strip() for field in Price.SUBJECT_FIELDS}
        price = Price(since=options["since"], per_gpu_hour=options["amount"], **names)
        notes = price_changes.set_price(price, log.command_actor(), options["retroactive"])
        warnings = [f"Warning: {warning}" for warning in price_names.warnings(price)]
        for line in (*notes, *warnings):
            self.stderr.write(line, style_func=str)  # stdout is the list alone, which scripts read
