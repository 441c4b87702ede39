"""What has been read from Prometheus and from the original's table. Slurm's runs are in the `jobs` app."""

from django.db import models

from gpustats.ledger.models.derived import Job
from gpustats.ledger.models.sums import Sums
from jobs.models import Run


class Measurement(Sums):
    """Stores `accounting.measurements.Measurement`, which describes the fields."""

    id = models.BigIntegerField(primary_key=True)
    hour = models.BigIntegerField()
    first = models.FloatField()
    last = models.FloatField()
    seen_seconds = models.FloatField()
    share = models.FloatField()
    job = models.ForeignKey(Job, models.DO_NOTHING, null=True, db_constraint=False)
    run = models.ForeignKey(Run, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+")
    is_stale = models.BooleanField()
    is_allocated = models.BooleanField()  # it lies in a run whose allocation has a known size
    cluster = models.TextField()
    node = models.TextField()
    model = models.TextField()
    raw_id = models.TextField()
    sharers = models.TextField()
    spans = models.TextField()  # JSON

    class Meta:
        db_table = "gpustats_measurement"
        indexes = [
            models.Index(fields=["hour"], name="measurement_hour"),
            models.Index(fields=["raw_id"], name="measurement_raw_id"),
            models.Index(fields=["hour"], name="measurement_stale", condition=models.Q(is_stale=True)),
        ]


class Timeline(models.Model):
    """A node's packed minutes: one row per capture, until settling leaves one per hour."""

    start = models.BigIntegerField()
    cluster = models.TextField()
    node = models.TextField()
    data = models.BinaryField()

    class Meta:
        db_table = "gpustats_timeline"
        indexes = [
            models.Index(fields=["node", "start"], name="timeline_node"),
            models.Index(fields=["start"], name="timeline_start"),
        ]


class XidEvent(models.Model):
    """An error that NVIDIA's driver reported for a card."""

    time = models.FloatField()
    cluster = models.TextField()
    node = models.TextField()
    gpu = models.TextField()
    instance = models.TextField(default="")  # of MIG; "" for an error of the whole card
    code = models.IntegerField()

    class Meta:
        db_table = "gpustats_xid_event"
        constraints = [
            models.UniqueConstraint(fields=["time", "cluster", "node", "gpu", "instance"], name="xid_identity")
        ]


class Snapshot(models.Model):
    """A row of job_gpu_metrics that the original wrote, kept here because a later job may take the row over."""

    raw_id = models.TextField()
    first_seen = models.FloatField()
    last_seen = models.FloatField()
    is_complete = models.BooleanField()
    gpu_count = models.IntegerField()
    sample_count = models.IntegerField()
    avg_utilization = models.FloatField()
    min_utilization = models.FloatField()
    max_utilization = models.FloatField()
    avg_memory = models.FloatField()
    max_memory = models.FloatField()

    class Meta:
        db_table = "gpustats_snapshot"
        constraints = [models.UniqueConstraint(fields=["raw_id", "first_seen"], name="snapshot_identity")]


class Node(models.Model):
    """A node that has been measured."""

    cluster = models.TextField()  # the label
    name = models.TextField()
    first_seen = models.FloatField()
    last_seen = models.FloatField()
    cards = models.IntegerField()
    model = models.TextField()
    uuid = models.TextField()  # of one card, to know the node again under another name
    layouts = models.TextField(db_default="[]")  # JSON of `accounting.layouts.Layout`

    class Meta:
        db_table = "gpustats_node"
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="node_identity")]


class NodeModel(models.Model):
    """A GPU model that a node has shown, and when."""

    cluster = models.TextField()  # the label
    node = models.TextField()
    model = models.TextField()
    first_seen = models.FloatField()
    last_seen = models.FloatField()
    slurm_cluster = models.TextField(db_default="")  # the first whose job was measured there

    class Meta:
        db_table = "gpustats_node_model"
        constraints = [models.UniqueConstraint(fields=["cluster", "node", "model"], name="node_model_identity")]


class Capacity(models.Model):
    """A cluster's measured GPU-seconds in one hour."""

    hour = models.BigIntegerField()
    cluster = models.TextField()
    busy = models.FloatField()
    unused = models.FloatField()
    unlabelled = models.FloatField()
    free = models.FloatField()
    minutes = models.BinaryField()  # the same four by 60 minutes, as little-endian float32

    class Meta:
        db_table = "gpustats_capacity"
        constraints = [models.UniqueConstraint(fields=["hour", "cluster"], name="capacity_identity")]
