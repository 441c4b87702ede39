"""The ledger's tables. Times are epoch seconds; docs/contributing/architecture.md says how the tables relate."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models

from jobs.models import Run


class Sums(models.Model):
    readings = models.BigIntegerField(default=0)
    device_seconds = models.FloatField(default=0)
    gpu_seconds = models.FloatField(default=0)
    busy_seconds = models.FloatField(default=0)
    idle_seconds = models.FloatField(default=0)
    engine_seconds = models.FloatField(default=0)
    memory_seconds = models.FloatField(default=0)
    memory_used_seconds = models.FloatField(default=0)
    power_seconds = models.FloatField(default=0)
    joules = models.FloatField(default=0)
    min_utilization = models.FloatField(null=True)
    max_utilization = models.FloatField(null=True)
    max_memory = models.FloatField(null=True)

    class Meta:
        abstract = True


class Job(Sums):
    """Derived from measurements, Slurm's runs and snapshots by `linking.relink`."""

    id = models.BigIntegerField(primary_key=True)
    raw_id = models.TextField()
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
    held_seconds = models.FloatField(default=0)
    allocated_seconds = models.FloatField(null=True)
    gpu_count = models.IntegerField(default=0)
    run_count = models.IntegerField(default=0)
    is_snapshot = models.BooleanField(default=False)
    is_shared = models.BooleanField(default=False)
    is_suspended = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)  # Slurm has not said that it ended
    has_gaps = models.BooleanField(default=False)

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


class JobAlias(models.Model):
    """The id of a job that turned out to be part of another."""

    id = models.BigIntegerField(primary_key=True)
    job = models.ForeignKey(Job, models.DO_NOTHING, db_constraint=False)

    class Meta:
        db_table = "gpustats_job_alias"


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
    is_allocated = models.BooleanField()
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


class Node(models.Model):
    cluster = models.TextField()
    name = models.TextField()
    first_seen = models.FloatField()
    last_seen = models.FloatField()
    cards = models.IntegerField()
    model = models.TextField()
    uuid = models.TextField()  # of one card, to know the node again under another name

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


class Hour(models.Model):
    """How far a UTC hour has been read."""

    start = models.BigIntegerField(primary_key=True)
    read_until = models.BigIntegerField()
    has_data = models.BooleanField(default=False)
    dropped = models.BigIntegerField(default=0)
    is_settled = models.BooleanField(default=False)
    sources = models.JSONField(default=list)  # fingerprints of the servers and filters that gave its final data

    class Meta:
        db_table = "gpustats_hour"
        indexes = [models.Index(fields=["start"], name="hour_unsettled", condition=models.Q(is_settled=False))]


class State(models.Model):
    """One row, which is also the lock that writers take."""

    cursor = models.BigIntegerField(null=True)  # where capture goes on
    horizon = models.BigIntegerField(default=0)  # the latest time read, by capture or backfill
    longest_interval = models.FloatField(default=30)
    next_job_id = models.BigIntegerField(default=1)
    basis = models.JSONField(default=dict)  # the settings that derived rows were built with

    class Meta:
        db_table = "gpustats_state"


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


class Price(models.Model):
    model = models.CharField(
        "GPU model", max_length=100, blank=True, help_text="Whole words of its name, such as A100. Empty: any model."
    )
    partition = models.CharField(
        max_length=100, blank=True, help_text="Empty: any partition without a price of its own."
    )
    since = models.DateField("effective from")
    per_gpu_hour = models.DecimalField(
        "price per GPU-hour", max_digits=14, decimal_places=6, validators=[MinValueValidator(0)]
    )

    class Meta:
        db_table = "gpustats_price"
        constraints = [models.UniqueConstraint(fields=["model", "partition", "since"], name="price_identity")]

    def __str__(self) -> str:
        where = f" in {self.partition}" if self.partition else ""
        return f"{self.model or 'any model'}{where} from {self.since}: {self.per_gpu_hour.normalize():f}"

    def clean(self) -> None:
        if same := self.same_prices():
            raise ValidationError(f"The price “{same[0]}” differs only in letter case; change that one.")

    def same_prices(self) -> list["Price"]:
        """Returns the other prices for the same model, partition and day, in any letter case."""
        identity = self.model.casefold(), self.partition.casefold()
        same_day = Price.objects.filter(since=self.since).exclude(pk=self.pk).order_by("id") if self.since else ()
        return [price for price in same_day if (price.model.casefold(), price.partition.casefold()) == identity]


class Day(models.Model):
    """A day of the site's calendar that has been rolled up; see `days`."""

    start = models.FloatField(unique=True)
    end = models.FloatField()
    basis = models.TextField(default="")  # empty while it is being built
    ended_jobs = models.JSONField(default=dict)  # their overview sums

    class Meta:
        db_table = "gpustats_day"

    @staticmethod
    def forget(changed: Iterable[float]) -> None:
        """Call with the ledger's lock held, and the times at which something changed."""
        if (earliest := min(changed, default=None)) is not None:
            Day.objects.filter(end__gte=earliest).delete()


class DayUsage(models.Model):
    """One key's `pieces.Amounts` in one day. Only rows whose Day exists are valid."""

    start = models.FloatField()
    previous = models.FloatField()  # the start of the last day before this with time of these jobs, or -1
    jobs = models.BigIntegerField()
    gpu = models.FloatField()
    busy = models.FloatField()
    idle = models.FloatField()
    joules = models.FloatField()
    powered = models.FloatField()
    measured = models.FloatField()
    held = models.FloatField()
    allocated = models.FloatField()
    allocations = models.FloatField()
    priced = models.FloatField()
    unpriced = models.FloatField()
    cost = models.FloatField()
    wasted_cost = models.FloatField()
    unsized = models.FloatField(db_default=0)
    by = models.TextField()
    key = models.TextField()

    class Meta:
        db_table = "gpustats_day_usage"
        indexes = [models.Index(fields=["by", "start"], name="day_usage_by")]
