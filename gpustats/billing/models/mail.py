from django.db import models


class Delivery(models.Model):
    """One mail to one address, which must not be sent twice."""

    class State(models.TextChoices):
        CLAIMED = "claimed"  # being sent, or cut off so that nobody knows whether it arrived
        SENT = "sent"
        REFUSED = "refused"  # certainly not sent, so it may be tried again

    key = models.TextField()  # what the mail is about, such as "statement 2026-03 physics"
    recipient = models.TextField()
    state = models.TextField(choices=State, default=State.CLAIMED)
    time = models.FloatField()  # of the last attempt
    error = models.TextField(default="")

    class Meta:
        db_table = "gpustats_delivery"
        constraints = [models.UniqueConstraint(fields=["key", "recipient"], name="delivery_identity")]
