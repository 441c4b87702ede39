from django.db import models


class AccountDetails(models.Model):
    """What an admin has added to a Slurm account. It goes by name, so no import touches it."""

    account = models.TextField(unique=True)
    cost_centre = models.TextField(default="")
    contacts = models.JSONField(default=list)  # mail addresses

    class Meta:
        db_table = "gpustats_account_details"


class Budget(models.Model):
    """What an account and all below it may use over some days."""

    class Unit(models.TextChoices):
        GPU_HOURS = "gpuHours"
        MONEY = "money"

    account = models.TextField()
    unit = models.TextField(choices=Unit)
    limit = models.DecimalField(max_digits=14, decimal_places=2)
    first_day = models.DateField()
    last_day = models.DateField()
    times_raised = models.IntegerField(default=0)  # each raise lets the warnings be sent again

    class Meta:
        db_table = "gpustats_budget"
        constraints = [
            models.UniqueConstraint(fields=["account", "unit", "first_day", "last_day"], name="budget_identity")
        ]
