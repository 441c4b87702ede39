"""Slurm's accounts and their coordinators."""

from django.db import models


class Account(models.Model):
    """An account's place in one cluster's tree."""

    cluster = models.TextField()
    name = models.TextField()
    parent = models.TextField(default="")
    is_dropped = models.BooleanField(default=False)  # Slurm no longer lists it

    class Meta:
        db_table = "gpustats_slurm_account"
        constraints = [models.UniqueConstraint(fields=["name", "cluster"], name="account_identity")]


class Coordinator(models.Model):
    """A user whom Slurm lets manage an account, on every cluster."""

    user = models.TextField()
    account = models.TextField()

    class Meta:
        db_table = "gpustats_slurm_coordinator"
        constraints = [models.UniqueConstraint(fields=["user", "account"], name="coordinator_identity")]
