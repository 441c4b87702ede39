"""Mails an account's contacts and leaders when a budget reaches 80%, and again at 100%."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import quote

from django.conf import settings
from django.template.loader import render_to_string

from gpustats.access import leaders
from gpustats.billing import budget_use, budgets, log, outbox
from gpustats.billing.accounts import recipients
from gpustats.billing.budget_use import Standing
from gpustats.billing.models import Budget
from gpustats.ledger import task_status
from gpustats.lib import mail, times
from gpustats.lib.errors import UserError
from jobs import accounts

TASK_NAME = "budget mail"
DAYS_AFTER_END = 7  # for records that come late; after that a warning is no news
GIVE_UP_AFTER_SECONDS = 30  # once a mail has failed, as a server that hangs would hold a worker for hours


class Reader(NamedTuple):
    address: str
    leader_name: str  # "" for a contact


def on_schedule() -> None:
    """Sends the warnings that are due. One that is refused holds up no other, and is tried again next time."""
    with task_status.recorded(TASK_NAME):
        tree = accounts.load()
        oldest_end = times.day_of(time.time()) - timedelta(days=DAYS_AFTER_END)
        standings = budget_use.standings(Budget.objects.filter(last_day__gte=oldest_end).order_by("id"), tree)
        give_up_at = time.monotonic() + GIVE_UP_AFTER_SECONDS
        faults = []
        for standing, reader in _due(standings, tree):
            try:
                _warn(standing, reader, tree)
            except UserError as error:
                faults.append(error)
                if time.monotonic() > give_up_at:
                    break
        if faults:
            raise faults[0]


def readers(account: str, tree: accounts.Tree) -> list[Reader]:
    """Returns who is warned, with each address once. A leader who has no address is left out."""
    by_address = {address.lower(): Reader(address, "") for address in recipients(account)}
    for name in leaders.leaders_of(account, tree):
        with suppress(UserError):
            address = mail.address_of(name)
            by_address.setdefault(address.lower(), Reader(address, name))
    return list(by_address.values())


def _due(standings: list[Standing], tree: accounts.Tree) -> Iterator[tuple[Standing, Reader]]:
    for standing in standings:
        if not standing.reached_pct:
            continue
        # Whoever has heard of 100% is not then told of 80%, should the use fall back.
        percents = [percent for percent in budget_use.WARNING_PERCENTS if percent >= standing.reached_pct]
        keys = [_key(standing.budget, percent) for percent in percents]
        warned = {address.lower() for address in outbox.already_sent(*keys)}
        for reader in readers(standing.budget.account, tree):
            if reader.address.lower() not in warned:
                yield standing, reader


def _key(budget: Budget, percent: int) -> str:
    return f"budget {budget.id}.{budget.times_raised} {percent}%"


def _warn(standing: Standing, reader: Reader, tree: accounts.Tree) -> None:
    budget = standing.budget
    assert standing.used is not None
    branch = tree.branch(budget.account)
    subject = f"{budget.account} has used {standing.reached_pct}% of its GPU budget"
    context = {
        "subject": subject,
        "standing": standing,
        "budget": budget,
        "limit": budgets.in_unit(budget.limit, budget.unit),
        "used": budgets.in_unit(standing.used, budget.unit),
        "has_accounts_below": len(branch) > 1,
        "shows_figures": not reader.leader_name or branch <= leaders.accounts_led_by(reader.leader_name),
        "link": _page_of(budget.account),
    }
    body = render_to_string("mail/budget_warning.txt", context)
    if outbox.send_once(_key(budget, standing.reached_pct), reader.address, subject, body):
        log.record("gpustats", "budget mail", f"To {reader.address}: {subject} ({budgets.describe(budget)})")


def _page_of(account: str) -> str:
    return f"{settings.SITE_URL}/accounts/{quote(account)}" if settings.SITE_URL else ""
