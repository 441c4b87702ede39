"""The policy's tables. Times are epoch seconds."""

from django.db import models


class Spell(models.Model):
    """One sequence of warnings: a run's GPUs from being found idle until they are busy again."""

    cluster = models.TextField()
    raw_id = models.TextField()
    run_start = models.BigIntegerField()
    number = models.IntegerField()  # within the run
    since = models.FloatField()  # idle since then at least
    clear_until = models.FloatField()  # known to have been idle up to here
    cancels = models.BooleanField()  # its warnings speak of cancellation
    is_open = models.BooleanField(default=True)

    class Meta:
        db_table = "gpustats_idle_spell"
        constraints = [
            models.UniqueConstraint(fields=["raw_id", "cluster", "run_start", "number"], name="spell_identity")
        ]


class Action(models.Model):
    """The audit log. A row is written before the deed, and so is also the claim that keeps others from doing it."""

    class Outcome(models.TextChoices):
        BEGUN = "begun", "Begun, result unknown"
        DONE = "done"
        FAILED = "failed"

    class Channel(models.TextChoices):
        NONE = "", "–"
        EMAIL = "email"
        WEBHOOK = "webhook"
        SLURM = "slurm"

    time = models.FloatField(db_index=True)
    actor = models.TextField(default="")  # who pressed the button; "" is the policy
    cluster = models.TextField()
    raw_id = models.TextField(db_index=True)
    display_id = models.TextField("job")
    run_start = models.BigIntegerField()
    user = models.TextField()
    spell = models.ForeignKey(Spell, models.PROTECT, null=True, db_index=False)
    step = models.TextField()
    channel = models.TextField(choices=Channel)
    attempt = models.IntegerField(default=1)
    outcome = models.TextField(choices=Outcome, default=Outcome.BEGUN)
    detail = models.TextField(default="")
    deadline = models.FloatField(null=True)  # that a warning gave

    class Meta:
        db_table = "gpustats_idle_action"
        verbose_name = "audit log entry"
        verbose_name_plural = "audit log"
        constraints = [models.UniqueConstraint(fields=["spell", "step", "channel", "attempt"], name="action_claim")]

    def __str__(self) -> str:
        return f"{self.step} of job {self.display_id}"
