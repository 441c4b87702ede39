"""The one change that closed statements allow: taking a person's name out of them."""

from typing import Any

from django.db import models

from gpustats.billing.models import LineCharge, RefundedCharge
from gpustats.ledger.models import Job


def unguarded(table: type[models.Model]) -> models.QuerySet[Any]:
    """Returns a permanent table's rows in a form that can be updated. Use it for names alone."""
    return models.QuerySet(table)


def replace_user(user: str, pseudonym: str) -> int:
    """Gives a user's charges another user name and no job name, and returns how many there were."""
    count = 0
    for table in (LineCharge, RefundedCharge):
        charges = unguarded(table)
        theirs = charges.filter(user__iexact=user)
        count += theirs.update(user=pseudonym, name="")
        # A month may have closed before Slurm said whose a job was.
        their_jobs = Job.objects.filter(user=pseudonym).values("id")
        charges.filter(user="", job_id__in=their_jobs).update(name="")
    return count
