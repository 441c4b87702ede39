"""Mails each account's contacts its closed statement, once."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from django.conf import settings
from django.template.loader import render_to_string
from django.utils.http import urlencode

from gpustats.billing import log, months, outbox
from gpustats.billing.lines import counted
from gpustats.billing.models import AccountDetails, Delivery, Statement
from gpustats.lib import mail
from gpustats.lib.errors import UserError
from gpustats.reports import statement_csv, statement_overview, statements
from gpustats.reports.csv_text import csv_text


class Letter(NamedTuple):
    """One account's statement, for one of its contacts."""

    account: str
    recipient: str
    delivery: Delivery | None  # the last attempt

    @property
    def is_due(self) -> bool:
        return self.delivery is None or self.delivery.state == Delivery.State.REFUSED

    @property
    def is_unconfirmed(self) -> bool:
        return self.delivery is not None and self.delivery.state == Delivery.State.CLAIMED


class Mailing(NamedTuple):
    letters: list[Letter]
    without_contacts: list[str]  # accounts that have lines


@dataclass
class Outcome:
    sent: list[Letter] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # sentences


def mailing(month: str) -> Mailing:
    """Returns who is to get a closed month's statements, and how far that has come."""
    if not Statement.objects.filter(month=months.parse(month)).exists():
        raise UserError(f"{month} is not closed, so its figures may still change", "close it before you mail it")
    contacts = dict(AccountDetails.objects.values_list("account", "contacts"))
    deliveries: dict[str, dict[str, Delivery]] = defaultdict(dict)
    for delivery in Delivery.objects.filter(key__startswith=_key(month, account="")):
        deliveries[delivery.key][delivery.recipient.lower()] = delivery

    letters = []
    without_contacts = []
    for shape in statements.statement(statements.ADMIN, month)["accounts"]:
        account = shape["account"]
        earlier = deliveries[_key(month, account)]
        account_letters = [
            Letter(account, address, earlier.pop(address.lower(), None)) for address in contacts.get(account, [])
        ]
        former = [Letter(account, delivery.recipient, delivery) for delivery in earlier.values()]
        account_letters += [letter for letter in former if not letter.is_due]  # they have it, contacts or not
        letters += account_letters
        if shape["lines"] and not account_letters:
            without_contacts.append(account)
    return Mailing(letters, without_contacts)


def send_missing(month: str, actor: str, most_seconds: float = math.inf) -> Outcome:
    """Sends the letters that have not gone yet. It begins none after `most_seconds`."""
    due = [letter for letter in mailing(month).letters if letter.is_due]
    mail.require_set_up()
    due.sort(key=lambda letter: letter.delivery is not None)  # so that slow failures never hold up the untried
    deadline = time.monotonic() + most_seconds
    outcome = Outcome()
    for letter in due:
        try:
            if _send(month, letter):
                outcome.sent.append(letter)
        except UserError as error:
            outcome.failures.append(f"{letter.account}: {error}")
        if time.monotonic() > deadline:
            break
    if outcome.sent or outcome.failures:
        summary = f"{counted(len(outcome.sent), 'mail')} sent, {len(outcome.failures):,} failed"
        log.record(actor, "statement mail", f"{month}: {summary}")
    return outcome


def _key(month: str, account: str) -> str:
    return f"statement {month} {account}"


def _send(month: str, letter: Letter) -> bool:
    statement = statements.statement(statements.ADMIN, month, letter.account)
    subject = " ".join(f"GPU statement for {letter.account}, {statement_overview.month_in_words(month)}".split())
    context = {
        "subject": subject,
        "statement": statement,
        "period": statement_overview.period_in_words(statement),
        "rows": statement_overview.account_rows(statement),
        "link": _link(month, letter.account),
    }
    table = csv_text(statement_csv.LINE_COLUMNS, statement_csv.line_rows(statement), for_spreadsheet=True)
    file_name = statement_csv.file_name(f"statement-{month}", letter.account)
    attachment = mail.Attachment(f"{file_name}.csv", "".join(table))
    body = render_to_string("mail/statement.txt", context)
    return outbox.send_once(_key(month, letter.account), letter.recipient, subject, body, attachments=[attachment])


def _link(month: str, account: str) -> str:
    if not settings.SITE_URL:
        return ""
    return f"{settings.SITE_URL}/statements/{month}?{urlencode({'account': account})}"
