"""Slurm's nodes over time, and the cache of capacity by model."""

from collections.abc import Iterable

from django.db import models

from gpustats.lib.times import DAY


class SlurmNode(models.Model):
    """A stretch in which Slurm said the same of a GPU node. It stores `jobs.nodes.Node`."""

    cluster = models.TextField()  # Slurm's name
    name = models.TextField()
    start = models.BigIntegerField()
    end = models.BigIntegerField(null=True)  # None while it is Slurm's last word
    gres = models.TextField()
    partitions = models.TextField()
    state = models.TextField()
    reason = models.TextField()
    reason_at = models.BigIntegerField(null=True)

    class Meta:
        db_table = "gpustats_slurm_node"
        indexes = [models.Index(fields=["end"], name="slurm_node_end")]


class NodesRead(models.Model):
    """A stretch in which a cluster's nodes were read without a break."""

    cluster = models.TextField()
    start = models.BigIntegerField()
    end = models.BigIntegerField()

    class Meta:
        db_table = "gpustats_slurm_nodes_read"


class CapacityDay(models.Model):
    """A UTC day of capacity by model; see `supply.days`."""

    start = models.BigIntegerField(unique=True)
    basis = models.TextField(default="")  # empty while it is being built
    series = models.JSONField(default=list)  # the cluster label and model of each
    quarters = models.BinaryField(default=b"")  # series × figures × quarters of an hour, as little-endian float32

    class Meta:
        db_table = "gpustats_capacity_day"

    @staticmethod
    def forget(changed: Iterable[float]) -> None:
        """Deletes the days from the earliest of some times on. Needs the ledger's lock."""
        if (earliest := min(changed, default=None)) is not None:
            CapacityDay.objects.filter(start__gt=earliest - DAY).delete()
