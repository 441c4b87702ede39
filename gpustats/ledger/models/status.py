"""What has been read, what was left out, and how recurring work goes."""

from django.db import models


class State(models.Model):
    """One row, which is also the lock that writers take."""

    cursor = models.BigIntegerField(null=True)  # where capture goes on
    horizon = models.BigIntegerField(default=0)  # the latest time read, by capture or backfill
    longest_interval = models.FloatField(default=30)
    next_job_id = models.BigIntegerField(default=1)
    basis = models.JSONField(default=dict)  # the settings that derived rows were built with

    class Meta:
        db_table = "gpustats_state"


class Change(models.Model):
    """Says that usage has changed from a UTC day on."""

    day = models.BigIntegerField(primary_key=True)  # its start
    stamp = models.TextField()  # random, and new with each change

    class Meta:
        db_table = "gpustats_change"


class Hour(models.Model):
    """How far a UTC hour has been read."""

    start = models.BigIntegerField(primary_key=True)
    read_until = models.BigIntegerField()
    has_data = models.BooleanField(default=False)
    dropped = models.BigIntegerField(default=0)
    is_settled = models.BooleanField(default=False)
    sources = models.JSONField(default=list)  # fingerprints of the servers and filters that gave its final data
    # How far health has been checked: from the ledger, and from Prometheus. None if an older version stored the hour.
    cards_until = models.BigIntegerField(null=True)
    counters_until = models.BigIntegerField(null=True)

    class Meta:
        db_table = "gpustats_hour"
        indexes = [models.Index(fields=["start"], name="hour_unsettled", condition=models.Q(is_settled=False))]


class Task(models.Model):
    """How a recurring piece of work last went."""

    name = models.TextField(primary_key=True)
    started_at = models.FloatField(default=0)
    succeeded_at = models.FloatField(null=True)
    seconds = models.FloatField(null=True)
    error = models.TextField(default="")
    runs = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)

    class Meta:
        db_table = "gpustats_task"


class SetAside(models.Model):
    """A record or series that is in no figure, because it could not be read or stored."""

    class Kind(models.TextChoices):
        RECORD = "record"  # of Slurm's
        SERIES = "series"

    kind = models.TextField(choices=Kind)
    subject = models.TextField()  # such as "job 123 on hpc"
    reason = models.TextField()
    first_seen = models.FloatField()
    last_seen = models.FloatField()

    class Meta:
        db_table = "gpustats_set_aside"
        constraints = [models.UniqueConstraint(fields=["kind", "subject"], name="set_aside_identity")]
