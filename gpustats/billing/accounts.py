"""What an admin adds to Slurm's accounts: a cost centre, and contacts."""

import re

from django.db import transaction

from gpustats.billing import log
from gpustats.billing.models import AccountDetails
from gpustats.lib.addresses import ADDRESS
from gpustats.lib.errors import UserError

MAX_CONTACTS = 20
MAX_ADDRESS_CHARACTERS = 254


def details_of(account: str) -> AccountDetails:
    """Returns the account's details, which are empty if nobody has set any."""
    return AccountDetails.objects.filter(account=account).first() or AccountDetails(account=account)


def cost_centres() -> dict[str, str]:
    """Returns the cost centre of each account that has one."""
    return dict(AccountDetails.objects.exclude(cost_centre="").values_list("account", "cost_centre"))


def recipients(account: str) -> list[str]:
    """Returns the addresses of the account's own contacts."""
    return list(details_of(account).contacts)


def parse_contacts(text: str) -> list[str]:
    """Returns each address once, from a list with commas, semicolons, spaces or new lines between them."""
    addresses: dict[str, str] = {}
    for address in re.findall(r"[^\s,;]+", text):
        if len(address) > MAX_ADDRESS_CHARACTERS or not ADDRESS.fullmatch(address):
            raise UserError(f"{address[:60]!r} is not a mail address", "give addresses alone, such as ana@example.org")
        addresses.setdefault(address.lower(), address)
    if len(addresses) > MAX_CONTACTS:
        raise UserError(f"An account can have at most {MAX_CONTACTS} contacts", "use a mailing list")
    return list(addresses.values())


@transaction.atomic
def set_details(account: str, cost_centre: str, contacts: list[str], actor: str) -> None:
    details = {"cost_centre": cost_centre, "contacts": contacts}
    AccountDetails.objects.update_or_create(account=account, defaults=details)
    summary = f"{account}: cost centre {cost_centre or 'none'}; contacts {', '.join(contacts) or 'none'}"
    log.record(actor, "account set", summary)
