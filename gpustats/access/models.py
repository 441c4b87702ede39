import hashlib
import secrets

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac

SECRET_PREFIX = "gst_"
MAX_USER_NAME_LENGTH = 150  # Django's


class Role(models.TextChoices):
    ADMIN = "admin"
    VIEWER = "viewer"
    USER = "user"
    METRICS = "metrics"


class Origin(models.TextChoices):
    """Where a token was made."""

    ADMIN = "admin", "An admin"
    PAGE = "page", "The Tokens page"
    LOGIN = "login", "gpustats login"


class Token(models.Model):
    """An API token. Only its digest is stored, and a secret of 256 random bits needs no salt."""

    name = models.CharField(max_length=150, help_text="For the role “user”, the Slurm user name.")
    role = models.CharField(max_length=10, choices=Role)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created = models.DateTimeField(auto_now_add=True)
    expires = models.DateTimeField(null=True, blank=True)
    last_used = models.DateTimeField(null=True, editable=False)
    is_revoked = models.BooleanField("revoked", default=False)
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.ADMIN, db_default="admin", editable=False)
    purpose = models.CharField(max_length=100, default="", db_default="", editable=False)  # in its owner's words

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
        is_personal = self.role == Role.USER or self.origin == Origin.PAGE
        if is_personal and is_deactivated(self.name):
            return "inactive"
        return "valid"


class Grant(models.Model):
    """Lets a group leader see every job of an account."""

    user_name = models.CharField(max_length=150, help_text="The sign-in name, or the name of a “user” token.")
    account = models.CharField(max_length=150, help_text="The Slurm account.")
    includes_below = models.BooleanField(
        "includes the accounts below it", default=False, db_default=False, help_text="As Slurm's tree has them now."
    )

    class Meta:
        db_table = "gpustats_grant"
        constraints = [models.UniqueConstraint(fields=["user_name", "account"], name="grant_identity")]

    def __str__(self) -> str:
        below = " and the accounts below it" if self.includes_below else ""
        return f"{self.user_name} sees {self.account}{below}"


class Identity(models.Model):
    """Ties an account to the one person at the OIDC provider who may sign in to it."""

    user = models.OneToOneField(User, models.CASCADE)
    issuer = models.TextField()
    subject = models.TextField()

    class Meta:
        db_table = "gpustats_identity"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="identity_subject")]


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


def has_password(user: User) -> bool:
    """Returns whether the user can sign in by password. Django counts the empty one of a proxy's user as usable."""
    return bool(user.password) and user.has_usable_password()


def secret_of_form(form_key: str) -> str:
    """Returns the secret of the token that one copy of a form makes. So it can be shown later, and is never stored."""
    return SECRET_PREFIX + salted_hmac("gpustats.token", form_key, algorithm="sha256").hexdigest()


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
