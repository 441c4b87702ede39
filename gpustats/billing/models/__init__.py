"""Billing's tables. Times are epoch seconds, and money is decimal."""

from gpustats.billing.models.accounts import AccountDetails, Budget
from gpustats.billing.models.log import LogEntry
from gpustats.billing.models.mail import Delivery

__all__ = [
    "AccountDetails",
    "Budget",
    "Delivery",
    "LogEntry",
]
