"""Cards, what was seen of them, and whom they hurt."""

from django.db import models

from gpustats.ledger.models.derived import Job


class Card(models.Model):
    """A physical GPU, and its last stay. `ledger.health.judging` derives `state` and `is_removed`."""

    uuid = models.TextField(primary_key=True)  # or its place, if it has none
    model = models.TextField(db_default="")
    checks = models.IntegerField(db_default=0)  # the bits of `accounting.health.signs.Check`
    unhindered_at = models.FloatField(db_default=0)  # when it last worked without being throttled
    cluster = models.TextField(db_default="")  # the label
    node = models.TextField(db_default="")
    gpu = models.TextField(db_default="")
    stay_start = models.FloatField(db_default=0)
    stay_end = models.FloatField(db_default=0)
    state = models.TextField(db_default="")
    is_removed = models.BooleanField(db_default=False)  # replaced, or missing and marked repaired
    rank = models.TextField(db_default="")  # sorts by place

    class Meta:
        db_table = "gpustats_card"  # no indexes: every row changes every few minutes, and there are few enough to scan


class Placed(models.Model):
    """Something of a card, with where the card then sat."""

    card = models.TextField(db_index=True)
    cluster = models.TextField()
    node = models.TextField()
    gpu = models.TextField()
    start = models.FloatField()
    end = models.FloatField()

    class Meta:
        abstract = True


class Sign(Placed):
    """Stores `accounting.health.signs.Sign`. A card's last stay is in `Card`."""

    card = models.TextField()
    kind = models.TextField()
    value = models.BigIntegerField()
    total = models.BigIntegerField()

    class Meta:
        db_table = "gpustats_sign"
        indexes = [
            models.Index(fields=["card"], name="sign_card"),
            models.Index(fields=["kind", "end"], name="sign_kind"),
        ]


class Illness(Placed):
    """Stores `accounting.health.reasons.Illness`."""

    reason = models.TextField()
    state = models.TextField()
    message = models.TextField()
    is_open = models.BooleanField()
    hurts = models.BooleanField()

    class Meta:
        db_table = "gpustats_illness"


class Harm(Placed):
    """A time in which a sick card hurt a job. It is stored with the job's review."""

    job = models.ForeignKey(Job, models.CASCADE, db_constraint=False, related_name="harms")
    reason = models.TextField()
    message = models.TextField()
    gpu_seconds = models.FloatField()  # of all the job's GPUs in that time

    class Meta:
        db_table = "gpustats_harm"


class Repair(models.Model):
    """An admin's word that a card is well again."""

    card = models.TextField(db_index=True)
    time = models.FloatField()
    by = models.TextField()
    note = models.TextField(default="")

    class Meta:
        db_table = "gpustats_repair"
