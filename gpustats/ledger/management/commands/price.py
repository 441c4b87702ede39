import argparse
from datetime import date
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, CommandParser
from django.db import transaction

from gpustats.ledger.models import Price
from gpustats.lib import command
from gpustats.lib.errors import UserError

EARLIEST_DAY = date(1970, 1, 2)
LATEST_DAY = date(2200, 1, 1)


def day(text: str) -> date:
    refusal = argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-03-01.")
    try:
        parsed = date.fromisoformat(text)
    except ValueError:
        raise refusal from None
    if not EARLIEST_DAY <= parsed <= LATEST_DAY:
        raise refusal
    return parsed


@transaction.atomic
def _set(amount: str, model: str, partition: str, since: date) -> None:
    """Stores a price, in place of any for the same model, partition and day."""
    price = Price(model=model, partition=partition, since=since, per_gpu_hour=amount)
    replaced = price.same_prices()
    Price.objects.filter(id__in=[old.id for old in replaced]).delete()
    try:
        price.full_clean()
    except ValidationError as error:
        raise CommandError(f"The price is not valid: {error.messages[0]}") from None
    price.pk = replaced[0].pk if replaced else None
    price.save()


def _delete(price_id: int) -> None:
    deleted, _ = Price.objects.filter(id=price_id).delete()
    if not deleted:
        raise UserError(f"No price has the id {price_id}", "`gpustats price list` shows them")


class Command(command.Command):
    help = "Set, list and delete prices per GPU-hour"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("set", help="set a price from a day on")
        add.add_argument("amount", help="per GPU-hour, such as 2.50")
        add.add_argument("--from", dest="since", metavar="DATE", required=True, type=day)
        add.add_argument("--model", default="", help="whole words of its name, such as A100; default: any")
        add.add_argument("--partition", default="", help="default: any")
        actions.add_parser("list", help="list the prices")
        delete = actions.add_parser("delete", help="delete a price")
        delete.add_argument("id", type=int, help="from `price list`")

    def handle(self, *, action: str, **options: Any) -> None:
        if action == "set":
            _set(options["amount"], options["model"].strip(), options["partition"].strip(), options["since"])
        elif action == "delete":
            _delete(options["id"])
        for price in Price.objects.order_by("model", "partition", "since"):
            self.stdout.write(f"{price.id:<4}{price} {settings.CURRENCY}")
