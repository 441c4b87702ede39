"""Prices, and the daily rollups of usage."""

from datetime import date

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models

EARLIEST_DAY = date(1970, 1, 2)
LATEST_DAY = date(2200, 1, 1)


class Price(models.Model):
    SUBJECT_FIELDS = ("model", "partition", "qos", "cluster")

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
    qos = models.CharField("QOS", max_length=100, blank=True, default="", db_default="", help_text="Empty: any QOS.")
    cluster = models.CharField(max_length=100, blank=True, default="", db_default="", help_text="Empty: any cluster.")

    class Meta:
        db_table = "gpustats_price"
        constraints = [
            models.UniqueConstraint(fields=["model", "partition", "qos", "cluster", "since"], name="price_identity")
        ]

    def __str__(self) -> str:
        # Scripts read this from `price list`, so what is new goes at the end.
        where = f" in {self.partition}" if self.partition else ""
        qos = f", with QOS {self.qos}" if self.qos else ""
        cluster = f", on cluster {self.cluster}" if self.cluster else ""
        rate = f"{self.per_gpu_hour.normalize():f} {settings.CURRENCY}"
        return f"{self.model or 'any model'}{where} from {self.since}: {rate}{qos}{cluster}"

    @property
    def subject(self) -> tuple[str, ...]:
        """What the price is for, in a form in which letter case does not matter."""
        return tuple(getattr(self, field).casefold() for field in self.SUBJECT_FIELDS)

    def clean(self) -> None:
        if self.since and not EARLIEST_DAY <= self.since <= LATEST_DAY:
            raise ValidationError(f"The day must be between {EARLIEST_DAY} and {LATEST_DAY}.")
        if not all(name.isprintable() for name in self.subject):
            raise ValidationError("A name has a character that cannot be printed.")
        if duplicates := self.same_prices():
            raise ValidationError(f"The price “{duplicates[0]}” differs only in letter case; change that one.")

    def same_prices(self) -> list["Price"]:
        """Returns the other prices for the same subject and day, in any letter case."""
        if not self.since:
            return []  # a form whose date is invalid
        same_day = Price.objects.filter(since=self.since).exclude(pk=self.pk).order_by("id")
        return [price for price in same_day if price.subject == self.subject]


class Day(models.Model):
    """A day of the site's calendar that has been rolled up; see `usage.rollups`."""

    start = models.FloatField(unique=True)
    end = models.FloatField()
    basis = models.TextField(default="")  # empty while it is being built
    ended_jobs = models.JSONField(default=dict)  # their overview sums

    class Meta:
        db_table = "gpustats_day"


class DaySums(models.Model):
    """One key's `usage.amounts.Amounts` in one day. A row is valid only while its Day is."""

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
    billed = models.FloatField(db_default=0)
    by = models.TextField()
    key = models.TextField()
    cluster = models.TextField(default="", db_default="")

    class Meta:
        abstract = True


class DayUsage(DaySums):
    """The sums of a whole cluster."""

    class Meta:
        db_table = "gpustats_day_usage"
        indexes = [models.Index(fields=["by", "start"], name="day_usage_by")]


class OwnerUsage(DaySums):
    """The sums of one owner, by user, model and node. They serve filters, researchers and leaders."""

    user = models.TextField()
    account = models.TextField()
    partition = models.TextField()
    qos = models.TextField()
    # A requeued job may have several owners. It has rows of its own, and is counted by this id and not in `jobs`.
    requeued_id = models.BigIntegerField(null=True)

    class Meta:
        db_table = "gpustats_owner_usage"
        indexes = [
            models.Index(fields=["by", "start"], name="owner_usage_by"),
            models.Index(fields=["user", "by", "start"], name="owner_usage_user"),
            models.Index(fields=["account", "by", "start"], name="owner_usage_account"),
        ]
