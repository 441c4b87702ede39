from django.db import models


class Run(models.Model):
    """Slurm's record of one run of a job; a requeue starts another. Times are epoch seconds."""

    class Change(models.IntegerChoices):
        """What has happened to the record since its reader last took note."""

        SET_ASIDE = -1  # its reader could not use it, and tries again when it changes
        NONE = 0
        STILL_THERE = 1  # only `seen_at` moved
        CHANGED = 2

    cluster = models.TextField(default="")
    job_id = models.TextField()  # raw
    submit = models.BigIntegerField()
    display_id = models.TextField()  # 6_5 for an array task, 9+1 for a heterogeneous component
    name = models.TextField(default="")
    user = models.TextField(default="")
    account = models.TextField(default="")
    partition = models.TextField(default="")
    qos = models.TextField(default="")
    state = models.TextField(default="")
    exit_code = models.TextField(default="")
    nodes = models.TextField(default="")  # a host list
    alloc_tres = models.TextField(default="")
    req_tres = models.TextField(default="")
    gres_detail = models.TextField(default="")
    start = models.BigIntegerField(null=True)
    end = models.BigIntegerField(null=True)
    seen_at = models.BigIntegerField()  # Slurm's last word of it
    suspended_seconds = models.BigIntegerField(default=0)
    cpus = models.IntegerField(null=True)
    cpu_seconds = models.FloatField(null=True)
    requested_memory = models.BigIntegerField(null=True)  # bytes, over all nodes
    peak_memory = models.BigIntegerField(null=True)
    is_accounted = models.BooleanField(default=True)  # from accounting, whose word outranks the controller's
    utc_offset = models.IntegerField(null=True)  # assumed for `submit`, if it came as a local time
    # Those of "submit,start,end" that fell in the hour when clocks go back, and may be an hour early.
    guessed_times = models.TextField(default="", db_default="")
    time_limit = models.BigIntegerField(null=True)  # seconds
    is_runaway = models.BooleanField(default=False, db_default=False)  # it lasted far too long to be believed
    has_gpus = models.BooleanField(default=False)  # allocated or, while it waits, asked for
    change = models.SmallIntegerField(choices=Change, default=Change.CHANGED)

    class Meta:
        db_table = "gpustats_run"
        constraints = [models.UniqueConstraint(fields=["job_id", "cluster", "submit"], name="run_identity")]
        indexes = [
            models.Index(fields=["id"], condition=models.Q(change__gt=0), name="run_changed"),
            models.Index(fields=["cluster"], condition=models.Q(end=None), name="run_unfinished"),
        ]


class Cluster(models.Model):
    """A cluster that Slurm has named, and how far its records have been read."""

    name = models.TextField(primary_key=True)
    synced_until = models.BigIntegerField(null=True)

    class Meta:
        db_table = "gpustats_slurm_cluster"
