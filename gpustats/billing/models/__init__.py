"""Billing's tables. Times are epoch seconds, and money is decimal."""

from gpustats.billing.models.log import LogEntry

__all__ = [
    "LogEntry",
]
