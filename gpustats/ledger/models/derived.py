"""Jobs, and what else is worked out from the facts."""

from django.db import models

from gpustats.ledger.models.sums import Sums
from jobs.models import Run


class Job(Sums):
    """One job, with all its runs. `linking.relink` derives it from measurements, Slurm's runs and snapshots.

    Whose job it is has two answers, which differ only if it was moved between one run and the next:

    - `account`, `partition` and `qos` here are the last run's. Access, lists of jobs and /metrics go by them.
    - Each run keeps its own. Usage and cost go by those, so an account pays for the runs that it had.
    """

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
        ]

    @property
    def node_names(self) -> list[str]:
        return self.nodes.split(",")[1:-1]

    @property
    def is_complete(self) -> bool:
        return self.closed_at is not None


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

    class Meta:
        db_table = "gpustats_finding"
