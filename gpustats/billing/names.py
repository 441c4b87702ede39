"""The one change that closed statements allow: taking a person's name out of them."""

from django.db import models

from gpustats.billing.models import LineCharge, RefundedCharge


def replace_user(user: str, pseudonym: str) -> int:
    """Gives a user's charges another user name and no job name, and returns how many there were."""
    count = 0
    for table in (LineCharge, RefundedCharge):
        unguarded_rows = models.QuerySet[LineCharge | RefundedCharge](table)
        count += unguarded_rows.filter(user=user).update(user=pseudonym, name="")
    return count
