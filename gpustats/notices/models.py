import secrets

from django.db import models


class Kind(models.TextChoices):
    REPORT = "report", "Reports on jobs that wasted GPU time"
    DIGEST = "digest", "The weekly digest"


def new_signing_key() -> str:
    return secrets.token_urlsafe(32)


class Subscriber(models.Model):
    """A person who has been due a mail, or has chosen which they want. No other table here holds a name."""

    user = models.TextField(unique=True)  # the Slurm name; they need no account
    declined = models.JSONField(default=list)  # kinds
    # Signs their links, which must outlive the site's own key: that is in no backup of the database.
    signing_key = models.TextField(default=new_signing_key)

    class Meta:
        db_table = "gpustats_subscriber"


class Notice(models.Model):
    """The decision to mail a person about one thing, or not to. The outbox knows whether the mail has gone."""

    subscriber = models.ForeignKey(Subscriber, models.CASCADE, related_name="notices")
    kind = models.TextField(choices=Kind)
    about = models.TextField()  # such as "array 700 on hpc", or a week's Monday
    time = models.FloatField()
    is_skipped = models.BooleanField(default=False)  # over the daily cap, or with nothing to say

    class Meta:
        db_table = "gpustats_notice"
        constraints = [models.UniqueConstraint(fields=["subscriber", "kind", "about"], name="notice_identity")]

    @property
    def outbox_key(self) -> str:
        return f"notice {self.id}"


class Watch(models.Model):
    """The time for which a kind of mail has been on while capture kept up. Whatever came before is history."""

    kind = models.TextField(choices=Kind, primary_key=True)
    since = models.FloatField()
    until = models.FloatField()

    class Meta:
        db_table = "gpustats_notice_watch"
