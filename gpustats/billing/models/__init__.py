"""Billing's tables. Times are epoch seconds, and money is decimal."""

from gpustats.billing.models.accounts import AccountDetails, Budget
from gpustats.billing.models.log import LogEntry
from gpustats.billing.models.mail import Delivery
from gpustats.billing.models.statements import (
    Adjustment,
    Line,
    LineCharge,
    Omission,
    RefundedCharge,
    Statement,
    StatementAccount,
)

__all__ = [
    "AccountDetails",
    "Adjustment",
    "Budget",
    "Delivery",
    "Line",
    "LineCharge",
    "LogEntry",
    "Omission",
    "RefundedCharge",
    "Statement",
    "StatementAccount",
]
