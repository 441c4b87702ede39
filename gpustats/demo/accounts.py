"""The demo's sign-in accounts. This runs inside the demo's service, on its database."""

import secrets

from django.contrib.auth.models import User


def renew() -> None:
    """Gives the admin and the researcher the same new password, and prints it."""
    password = secrets.token_urlsafe(9).replace("-", "x")
    for name in ("admin", "user01"):
        is_admin = name == "admin"
        user, _ = User.objects.update_or_create(
            username=name, defaults={"is_staff": is_admin, "is_superuser": is_admin}
        )
        user.set_password(password)
        user.save()
    print(password)
