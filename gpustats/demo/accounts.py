"""The demo's sign-in accounts. This runs inside the demo's service, on its database."""

import secrets

from django.contrib.auth.models import User


def renew() -> None:
    """Prints a new password, for an admin and for a researcher."""
    password = secrets.token_urlsafe(9).replace("-", "x")
    for name in ("admin", "user01"):
        user, _ = User.objects.update_or_create(
            username=name, defaults=dict.fromkeys(("is_staff", "is_superuser"), name == "admin")
        )
        user.set_password(password)
        user.save()
    print(password)
