"""Jobs, and what else is worked out from the facts."""

from django.db import models

from gpustats.ledger.models.sums import Sums
from jobs.models import Run


class Job(Sums):
    """One job, with all its runs. `linking.relink` derives it from measurements, Slurm's runs and snapshots.

    Whose job it is has two answers, which differ only if it was moved between one run and the next:

    - `account`, `partition` and `qos` here are the last run's. Lists of jobs show them.
    - Each run keeps its own. Usage, cost, access and /metrics go by those, so an account has the runs that it pays for.
    """

    # Set only on a part of a job (see `ledger.parts`). A None among them is the time outside any run.
    part_run_ids: list[int | None] | None = None

    id = models.BigIntegerField(primary_key=True)
    raw_id = models.TextField()  # Slurm's number, which it reuses
    display_id = models.TextField()
    cluster = models.TextField(default="")
    label = models.TextField(default="")  # the cluster label, if the series have one
    last_run = models.ForeignKey(
        Run, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    name = models.TextField(default="")
    user = models.TextField(default="")
    account = models.TextField(default="")
    partition = models.TextField(default="")
    qos = models.TextField(default="")
    state = models.TextField(default="")
    nodes = models.TextField(default="")  # ",a,b,", so that a substring finds a whole name
    model = models.TextField(default="")  # the one with the most time
    other_models = models.TextField(default="", db_default="")  # "\na\nb\n", for the same reason as `nodes`
    start = models.FloatField(default=0)
    end = models.FloatField(default=0)
    # `end` once the job is complete. This is the one that is indexed, as `end` changes every minute.
    closed_at = models.FloatField(null=True)
    closed_waste = models.FloatField(null=True)  # likewise: wasted GPU-seconds, once complete
    first_seen = models.FloatField(null=True)
    last_seen = models.FloatField(null=True)
    held_seconds = models.FloatField(default=0)  # device time, measured or not
    allocated_seconds = models.FloatField(null=True)  # GPU time; None if no allocation has a known size
    gpu_count = models.IntegerField(default=0)
    run_count = models.IntegerField(default=0)
    is_snapshot = models.BooleanField(default=False)
    is_shared = models.BooleanField(default=False)
    is_suspended = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)  # Slurm has not said that it ended
    has_gaps = models.BooleanField(default=False)  # it has holds for unmeasured time outside any run
    other_accounts = models.TextField(default="", db_default="")  # of its earlier runs, stored as `other_models` is
    # Set on the tasks of an array, and on its record of waiting tasks. `ledger.arrays` tells arrays apart by them.
    array_id = models.BigIntegerField(null=True)
    array_cluster = models.TextField(default="", db_default="")  # Slurm's name, whatever the label
    array_submit = models.BigIntegerField(null=True)  # of its first run

    class Meta:
        db_table = "gpustats_job"
        indexes = [
            models.Index(fields=["raw_id"], name="job_raw_id"),
            models.Index(
                fields=["display_id"], name="job_display_id", condition=~models.Q(display_id=models.F("raw_id"))
            ),
            models.Index(fields=["start", "id"], name="job_start"),
            models.Index(fields=["closed_at"], name="job_closed_at"),
            models.Index(
                fields=["closed_waste"], name="job_closed_waste", condition=models.Q(closed_waste__isnull=False)
            ),
            models.Index(
                models.F("closed_at") - models.F("start"),
                name="job_length",
                condition=models.Q(closed_at__isnull=False),
            ),
            models.Index(fields=["user"], name="job_user"),
            models.Index(fields=["account"], name="job_account"),
            models.Index(fields=["other_accounts"], name="job_moved", condition=models.Q(other_accounts__gt="")),
            models.Index(
                fields=["array_id", "array_cluster", "user", "array_submit", "id"],
                name="job_array",
                condition=models.Q(array_id__isnull=False),
            ),
        ]

    @property
    def node_names(self) -> list[str]:
        return self.nodes.split(",")[1:-1]

    @property
    def is_complete(self) -> bool:
        return self.closed_at is not None

    @property
    def accounts(self) -> set[str]:
        """The accounts of all its runs."""
        return {self.account, *self.other_accounts.split("\n")[1:-1]}

    @property
    def is_part(self) -> bool:
        return self.part_run_ids is not None

    @property
    def has_moved_on(self) -> bool:
        """Whether this is a part that lacks the job's last run. What the job does now is then no part of it."""
        return not self.has_run(None)

    def has_run(self, run_id: int | None) -> bool:
        """Returns whether what is stored under this job's id and a run's belongs to it. Only a part leaves any out."""
        return self.part_run_ids is None or run_id in self.part_run_ids


class JobAlias(models.Model):
    """The id of a job that turned out to be part of another."""

    id = models.BigIntegerField(primary_key=True)
    job = models.ForeignKey(Job, models.DO_NOTHING, db_constraint=False)

    class Meta:
        db_table = "gpustats_job_alias"


class Hold(models.Model):
    """Stores `accounting.holds.Hold`."""

    job = models.ForeignKey(Job, models.DO_NOTHING, db_constraint=False)
    run = models.ForeignKey(Run, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+")
    start = models.FloatField()
    end = models.FloatField()
    devices = models.FloatField()
    cards = models.FloatField(null=True)
    estimate = models.FloatField(null=True)
    nodes = models.TextField()
    model = models.TextField()
    kind = models.TextField()
    is_inferred = models.BooleanField(db_default=False)

    class Meta:
        db_table = "gpustats_hold"
        indexes = [models.Index(fields=["start"], name="hold_inferred", condition=models.Q(is_inferred=True))]


class Review(models.Model):
    """What a job's timeline showed, kept for lists and for when the timeline is pruned."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, db_constraint=False)
    until = models.FloatField(null=True)  # the job's `last_seen` at the time
    is_due = models.BooleanField()  # the job has changed since
    sparkline = models.BinaryField(null=True)
    picture = models.BinaryField(null=True)  # only of a large job; see `ledger.pictures`

    class Meta:
        db_table = "gpustats_review"
        indexes = [models.Index(fields=["is_due"], name="review_due", condition=models.Q(is_due=True))]


class Finding(models.Model):
    """Stores `accounting.findings.kinds.Finding`. low-coverage follows from the job's sums, and is not stored."""

    job = models.ForeignKey(Job, models.CASCADE, db_constraint=False, related_name="findings")
    gpu_seconds = models.FloatField()
    code = models.TextField()
    message = models.TextField()
    advice = models.TextField()
    needed_nodes = models.IntegerField(null=True)
    needed_gpus = models.IntegerField(null=True)
    needed_gib = models.FloatField(null=True)
    needed_use = models.FloatField(null=True)

    class Meta:
        db_table = "gpustats_finding"
