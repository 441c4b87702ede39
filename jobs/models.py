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
    lacks_submit = models.BooleanField(default=False, db_default=False)  # `submit` only repeats its start or end
    eligible = models.BigIntegerField(null=True)  # from when nothing but the cluster kept it waiting
    # Slurm's last word on why it waited. These four stay when it starts, so show them only while it waits.
    reason = models.TextField(default="", db_default="")
    reason_note = models.TextField(default="", db_default="")  # such as the nodes or the jobs that it waits for
    reason_at = models.BigIntegerField(null=True)
    expected_start = models.BigIntegerField(null=True)
    suspension_changed_at = models.BigIntegerField(null=True)  # its last suspension or resumption
    # Of an array's waiting record: uncut ranges or a hexadecimal mask, and then any throttle, as in 3-99%4.
    waiting_tasks = models.TextField(default="", db_default="")
    is_batch = models.BooleanField(null=True)  # only the controller says
    # These four are for the owner and admins only. The files' names may be relative, and hold patterns such as %j.
    submit_line = models.TextField(default="", db_default="")
    work_dir = models.TextField(default="", db_default="")
    stdout = models.TextField(default="", db_default="")
    stderr = models.TextField(default="", db_default="")
    # Hashes of the last word of each source, while it waits; see `still_waiting`.
    controller_mark = models.BigIntegerField(null=True)
    accounting_mark = models.BigIntegerField(null=True)
    has_gpus = models.BooleanField(default=False)  # allocated or, while it waits, asked for
    change = models.SmallIntegerField(choices=Change, default=Change.CHANGED)

    class Meta:
        db_table = "gpustats_run"
        constraints = [models.UniqueConstraint(fields=["job_id", "cluster", "submit"], name="run_identity")]
        indexes = [
            models.Index(fields=["id"], condition=models.Q(change__gt=0), name="run_changed"),
            models.Index(fields=["cluster"], condition=models.Q(end=None), name="run_unfinished"),
            models.Index(fields=["submit"], condition=models.Q(has_gpus=True), name="gpu_run_submit"),
            models.Index(fields=["start"], condition=models.Q(has_gpus=True), name="gpu_run_start"),
        ]


class Wait(models.Model):
    """A stretch in which a run waited for one reason. It lasts until the run's next one, its start or its end."""

    run = models.ForeignKey(Run, models.CASCADE, db_constraint=False, related_name="waits")
    reason = models.TextField()
    first_seen = models.BigIntegerField()
    last_seen = models.BigIntegerField()  # for a run's last stretch, `Run.reason_at` may be later

    class Meta:
        db_table = "gpustats_run_wait"


class Suspension(models.Model):
    """A moment at which a run was suspended or resumed."""

    run = models.ForeignKey(Run, models.CASCADE, db_constraint=False, related_name="suspensions")
    time = models.BigIntegerField()
    is_resumed = models.BooleanField()

    class Meta:
        db_table = "gpustats_run_suspension"


class Cluster(models.Model):
    """A cluster that Slurm has named, and how far its records have been read."""

    name = models.TextField(primary_key=True)
    synced_until = models.BigIntegerField(null=True)

    class Meta:
        db_table = "gpustats_slurm_cluster"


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


class Pseudonym(models.Model):
    """Stands for a person who was anonymized, in the jobs that they had submitted by then."""

    name = models.TextField(primary_key=True)
    salt = models.TextField()  # the same in every row, so that a record's user is hashed only once
    digest = models.TextField()  # of the name that it replaced
    until = models.BigIntegerField()

    class Meta:
        db_table = "gpustats_pseudonym"
