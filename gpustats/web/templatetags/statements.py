"""A statement's figures, with every digit that a reader needs to check them."""

import re
from datetime import datetime
from decimal import Decimal

from django import template
from django.urls import reverse
from django.utils.html import escape
from django.utils.http import urlencode
from django.utils.safestring import SafeString, mark_safe

from gpustats.billing import money, refunds
from gpustats.ledger.models import Price
from gpustats.lib import times
from gpustats.reports.statement_overview import month_in_words

register = template.Library()
register.filter(month_in_words)
register.filter("from_cents", money.text)
register.filter(refunds.is_refunded)
BACKQUOTED = re.compile(r"`([^`]+)`")


@register.filter
def exact(amount: str | Decimal) -> str:
    return f"{Decimal(amount):,.2f}"


@register.filter
def billed_hours(hours: float | None) -> str:
    return "" if hours is None else f"{hours:,.4f}"


@register.filter
def to_the_second(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone(times.zone()):%Y-%m-%d %H:%M:%S}"


@register.filter
def with_code(sentence: str) -> SafeString:
    """Sets the commands that a sentence has between backquotes as code."""
    return mark_safe(BACKQUOTED.sub(r"<code>\1</code>", escape(sentence)))


@register.simple_tag
def any_price() -> bool:
    return Price.objects.exists()


@register.simple_tag
def month_url(name: str, month: str, account: str | None = None, **query: str) -> str:
    """Returns the URL of a month's page or file. Time with no account is asked for as -."""
    if account is not None:
        query = {"account": account or "-"} | query
    return f"{reverse(name, args=[month])}?{urlencode(query)}".rstrip("?")
