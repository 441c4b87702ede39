import hashlib
import secrets

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

SECRET_PREFIX = "gst_"
MAX_USER_NAME_LENGTH = 150  # Django's


class Role(models.TextChoices):
    ADMIN = "admin"
    VIEWER = "viewer"
    USER = "user"
    METRICS = "metrics"


class Token(models.Model):
    """An API token. Only its digest is stored, and a secret of 256 random bits needs no salt."""

    name = models.CharField(max_length=150, help_text="For the role “user”, the Slurm user name.")
    role = models.CharField(max_length=10, choices=Role)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created = models.DateTimeField(auto_now_add=True)
    expires = models.DateTimeField(null=True, blank=True)
    last_used = models.DateTimeField(null=True, editable=False)
    is_revoked = models.BooleanField("revoked", default=False)

    class Meta:
        db_table = "gpustats_token"

    def __str__(self) -> str:
        return f"{self.name} ({self.role}, id {self.id})"

    def set_secret(self) -> str:
        """Makes a new secret and returns it, for the only time."""
        secret = SECRET_PREFIX + secrets.token_urlsafe(32)
        self.digest = digest(secret)
        return secret

    @property
    def status(self) -> str:
        if self.is_revoked:
            return "revoked"
        if self.expires and self.expires <= timezone.now():
            return "expired"
        if self.role == Role.USER and is_deactivated(self.name):
            return "inactive"
        return "valid"


class Grant(models.Model):
    """Lets a group leader see every job of an account."""

    user_name = models.CharField(max_length=150, help_text="The sign-in name, or the name of a “user” token.")
    account = models.CharField(max_length=150, help_text="The Slurm account.")

    class Meta:
        db_table = "gpustats_grant"
        constraints = [models.UniqueConstraint(fields=["user_name", "account"], name="grant_identity")]

    def __str__(self) -> str:
        return f"{self.user_name} sees {self.account}"


class SignInAttempt(models.Model):
    """An attempt to sign in by password, which is kept for a quarter of an hour if it fails."""

    name = models.TextField()
    address = models.TextField()
    time = models.DateTimeField(auto_now_add=True)

    class Meta:
        db_table = "gpustats_sign_in_attempt"


def is_deactivated(name: str) -> bool:
    """Returns whether the name has an account that is switched off. A name with no account is not."""
    return User.objects.filter(username=name, is_active=False).exists()


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
