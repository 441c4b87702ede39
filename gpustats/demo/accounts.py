"""The demo's sign-in accounts. This runs inside the demo's service, on its database."""

import secrets

from django.contrib.auth.models import User

from gpustats.access.models import Grant

LEADER = "user02"
LED_ACCOUNT = "vision"


def renew() -> None:
    """Gives the admin, the researcher and the group leader the same new password, and prints it."""
    password = secrets.token_urlsafe(9).replace("-", "x")
    for name in ("admin", "user01", LEADER):
        is_admin = name == "admin"
        user, _ = User.objects.update_or_create(
            username=name, defaults={"is_staff": is_admin, "is_superuser": is_admin}
        )
        user.set_password(password)
        user.save()
    Grant.objects.get_or_create(user_name=LEADER, account=LED_ACCOUNT)
    print(password)
