"""Closed months, and adjustments. They hold copies, not links, and are written once."""

from typing import Any, NoReturn

from django.db import models

from gpustats.lib.errors import UserError


def _refuse(*arguments: Any, **options: Any) -> NoReturn:
    raise UserError("Closed statements and adjustments never change", "enter an adjustment instead")


class PermanentRows(models.QuerySet[Any]):
    update = delete = bulk_update = _refuse


class Permanent(models.Model):
    """A row that is added in bulk, and never changed or deleted."""

    objects = PermanentRows.as_manager()

    class Meta:
        abstract = True

    save = delete = _refuse


class Statement(Permanent):
    month = models.TextField(primary_key=True)
    start = models.FloatField()
    end = models.FloatField()
    zone = models.TextField()
    currency = models.TextField()
    closed_at = models.FloatField()
    closed_by = models.TextField()
    last_adjustment_id = models.BigIntegerField()  # later adjustments are for the next statement
    versions = models.JSONField()  # `usage.version` of each month so far; all changes up to those have been billed

    class Meta:
        db_table = "gpustats_statement"


class StatementAccount(Permanent):
    """An account that has a line, or is above one that has."""

    statement = models.ForeignKey(Statement, models.PROTECT, related_name="accounts")
    account = models.TextField()
    parent = models.TextField()  # "" for none
    cost_centre = models.TextField()

    class Meta:
        db_table = "gpustats_statement_account"


class Omission(Permanent):
    """Something that was missing or doubtful when a month was closed."""

    statement = models.ForeignKey(Statement, models.PROTECT, related_name="omissions")
    account = models.TextField(null=True)  # noqa: DJ001 - None is all accounts, and "" is time with no account
    text = models.TextField()
    fix = models.TextField()  # "" if it does not stand in the way of closing

    class Meta:
        db_table = "gpustats_statement_omission"


class Line(Permanent):
    class Kind(models.TextChoices):
        USAGE = "usage"
        CORRECTION = "correction"
        ADJUSTMENT = "adjustment"

    statement = models.ForeignKey(Statement, models.PROTECT, related_name="lines")
    key = models.TextField()  # names it within its statement, and is the same in the preview
    kind = models.TextField(choices=Kind)
    month = models.TextField()  # that it is for: the statement's, unless it is a correction
    account = models.TextField()
    cluster = models.TextField(default="")
    partition = models.TextField(default="")
    qos = models.TextField(default="")
    model = models.TextField(default="")
    seconds = models.FloatField(null=True)  # billed GPU time; None for an adjustment
    rate = models.TextField(default="")  # a decimal; "" if it has none, or several
    cents = models.BigIntegerField()
    description = models.TextField()
    charge_count = models.IntegerField()

    class Meta:
        db_table = "gpustats_statement_line"
        indexes = [models.Index(fields=["month"], name="statement_line_month")]


class StoredCharge(Permanent):
    """Stores `billing.lines.Charge`, which describes the fields."""

    position = models.IntegerField()
    job_id = models.BigIntegerField()
    raw_id = models.TextField()
    display_id = models.TextField()
    name = models.TextField()
    user = models.TextField()
    cluster = models.TextField()
    start = models.FloatField()
    end = models.FloatField()
    model = models.TextField()
    basis = models.TextField()
    rate = models.TextField()
    seconds = models.FloatField()
    cents = models.BigIntegerField()

    class Meta:
        abstract = True


class LineCharge(StoredCharge):
    line = models.ForeignKey(Line, models.PROTECT, db_index=False, related_name="+")

    class Meta:
        db_table = "gpustats_statement_charge"
        constraints = [models.UniqueConstraint(fields=["line", "position"], name="statement_charge_position")]


class Adjustment(Permanent):
    """A charge or credit that an admin entered. Add it under the ledger's lock, so that ids commit in order."""

    time = models.FloatField()
    actor = models.TextField()
    account = models.TextField()
    cents = models.BigIntegerField()  # negative for a credit
    currency = models.TextField()
    description = models.TextField()
    charge_count = models.IntegerField()

    class Meta:
        db_table = "gpustats_adjustment"


class RefundedCharge(StoredCharge):
    """A charge that an adjustment gives back. Its time and amount are negative."""

    adjustment = models.ForeignKey(Adjustment, models.PROTECT, related_name="+")

    class Meta:
        db_table = "gpustats_refunded_charge"
        indexes = [models.Index(fields=["raw_id"], name="refunded_charge_raw_id")]
