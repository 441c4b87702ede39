"""What ends when a user is deactivated, renamed or deleted, and who may not go."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet
from django.utils import timezone

from gpustats.access.models import MAX_USER_NAME_LENGTH, Grant, Identity, Origin, Role, SignInAttempt, Token

# Ends the name of a placeholder, which stands for a deleted admin in the log. No form accepts such a name.
DELETED_SUFFIX = " (deleted)"
LAST_ADMIN = "That would leave no admin who can sign in. Make another user an admin first."


def placeholder_name(name: str) -> str:
    return name[: MAX_USER_NAME_LENGTH - len(DELETED_SUFFIX)] + DELETED_SUFFIX


def session_keys(user: User) -> list[str]:
    sessions = Session.objects.filter(expire_date__gt=timezone.now())
    keys = []
    for session in sessions.iterator():
        if session.get_decoded().get(SESSION_KEY) == str(user.id):
            keys.append(session.session_key)
    return keys


def user_tokens(name: str) -> QuerySet[Token]:
    """Returns the tokens that act as this person. An admin's token of another role only has the name as a label."""
    is_personal = Q(role=Role.USER) | Q(origin=Origin.PAGE)
    return Token.objects.filter(is_personal, name=name, is_revoked=False).order_by("id")


def grants(name: str) -> QuerySet[Grant]:
    return Grant.objects.filter(user_name=name).order_by("account")


def leaves_no_admin(leaving: Iterable[User]) -> bool:
    """Returns whether, without these users, no admin could sign in."""
    leaving_ids = [user.id for user in leaving]
    admins = User.objects.filter(is_superuser=True, is_active=True)
    if not admins.filter(id__in=leaving_ids).exists():
        return False
    staying = admins.exclude(id__in=leaving_ids)
    if Identity.objects.filter(user__in=staying, issuer=settings.OIDC.issuer).exists():
        return False
    return not any(settings.AUTH_HEADER or admin.has_usable_password() for admin in staying)


def on_change(instance: User, update_fields: frozenset[str] | None, **_: Any) -> None:
    if update_fields == frozenset({"last_login"}):
        return
    before = User.objects.filter(id=instance.id).first()
    if before is None:
        return
    if instance.password != before.password:
        SignInAttempt.objects.filter(name=instance.username).delete()  # those were guesses at the old one
    if instance.username != before.username:
        user_tokens(before.username).update(is_revoked=True)
        _move_grants(before.username, instance.username)
    # On reactivation too, as the user may have been deactivated straight in the database.
    if instance.is_active != before.is_active:
        _end_sessions_and_tokens(instance)


def on_delete(instance: User, **_: Any) -> None:
    _end_sessions_and_tokens(instance)
    grants(instance.username).delete()
    _keep_log(instance)


def _end_sessions_and_tokens(user: User) -> None:
    Session.objects.filter(session_key__in=session_keys(user)).delete()
    user_tokens(user.username).update(is_revoked=True)


def _move_grants(old_name: str, new_name: str) -> None:
    """Keeps the grants with the person, or whoever next had the old name would inherit them."""
    for grant in grants(old_name):
        moved, _ = Grant.objects.get_or_create(user_name=new_name, account=grant.account)
        moved.includes_below |= grant.includes_below
        moved.save()
        grant.delete()


def _keep_log(user: User) -> None:
    """Hands the user's entries in the admin's log to a placeholder, as Django deletes them with their user."""
    entries = LogEntry.objects.filter(user=user)
    if not entries.exists():
        return
    name = placeholder_name(user.username)
    cannot_sign_in = {"is_active": False, "password": make_password(None)}
    placeholder, _ = User.objects.update_or_create(username=name, defaults=cannot_sign_in)
    entries.update(user=placeholder)
