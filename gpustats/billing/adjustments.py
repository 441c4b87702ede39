"""Charges and credits that an admin enters. Each goes on the next month to be closed."""

import difflib
import time
from collections.abc import Sequence
from typing import cast

from django.conf import settings
from django.db.models import Max

from gpustats.billing import log, money
from gpustats.billing.lines import Charge, write_charges
from gpustats.billing.models import Adjustment, Line, RefundedCharge
from gpustats.ledger import lock
from gpustats.ledger.models import Job
from gpustats.lib.errors import UserError
from jobs import accounts as account_tree

LONGEST_REASON_CHARACTERS = 500


def adjust(account: str, amount: str, reason: str, actor: str, last_id: int | None = None) -> Adjustment:
    """Charges an account an amount such as 12.50, or credits it one such as -12.50.

    A form passes the `newest_id` of when it was shown, so that sending it twice makes one adjustment.
    """
    cents = money.parse(amount)
    if not cents:
        raise UserError("An adjustment of 0.00 changes nothing", "give a charge, or a credit with a minus sign")
    reason = clean_reason(reason)
    account = account.strip()
    check_account(account)
    with lock.writing():
        twins = Adjustment.objects.filter(account=account, cents=cents, description=reason, actor=actor)
        if last_id is not None and (twin := twins.filter(id__gt=last_id).first()):
            return cast(Adjustment, twin)
        return store(account, cents, settings.CURRENCY, reason, actor)


def newest_id() -> int:
    return Adjustment.objects.aggregate(newest=Max("id"))["newest"] or 0


def clean_reason(reason: str) -> str:
    """Returns a reason on one line, or refuses it."""
    reason = " ".join(reason.split())
    if not any(character.isalnum() for character in reason):
        raise UserError("The reason is missing", "say why, in words that the account's owner will understand")
    if len(reason) > LONGEST_REASON_CHARACTERS:
        raise UserError("The reason is too long", f"keep it to {LONGEST_REASON_CHARACTERS} characters")
    if not reason.isprintable():
        raise UserError("The reason has a character that cannot be printed", "type it as plain text")
    return reason


def store(
    account: str, cents: int, currency: str, description: str, actor: str, charges: Sequence[Charge] = ()
) -> Adjustment:
    """Stores and logs an adjustment that has been checked. Needs the ledger's lock."""
    adjustment = Adjustment(
        time=time.time(),
        actor=actor,
        account=account,
        cents=cents,
        currency=currency,
        description=description,
        charge_count=len(charges),
    )
    Adjustment.objects.bulk_create([adjustment])
    write_charges(RefundedCharge._meta.db_table, "adjustment_id", [(adjustment.id, list(charges))])
    log.record(actor, "refund" if charges else "adjustment", describe(adjustment))
    return adjustment


def describe(adjustment: Adjustment) -> str:
    amount = f"{money.text(adjustment.cents)} {adjustment.currency}"
    return f"{adjustment.account or 'No account'}: {amount}, {adjustment.description}"


def known_accounts() -> list[str]:
    """Returns the accounts that Slurm's tree, a job or a statement names."""
    names = set(account_tree.load().names)
    names.update(Job.objects.values_list("account", flat=True).distinct())
    for earlier_accounts in Job.objects.filter(other_accounts__gt="").values_list("other_accounts", flat=True):
        names.update(earlier_accounts.split("\n"))
    names.update(Line.objects.values_list("account", flat=True).distinct())
    return sorted(names - {""})


def check_account(account: str) -> None:
    known = known_accounts()
    if account in known:
        return
    fix = "check its spelling, or add it with `gpustats import-accounts`"
    if alike := difflib.get_close_matches(account[:100].lower(), known, n=1):
        fix = f"the nearest is {alike[0]!r}"
    raise UserError(f"There is no account {account[:40]!r}", fix)
