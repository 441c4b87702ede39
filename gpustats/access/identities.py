"""Which account, and which role, a person whom the OIDC provider has vouched for gets."""

import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, transaction

from gpustats.access import callers
from gpustats.access.models import MAX_USER_NAME_LENGTH, Identity, Role, has_password
from gpustats.access.signin import without_domain

# ASCII alone, so that no name can look like another, or be normalized into it.
SLURM_NAME = re.compile(rf"\w[\w.@+-]{{0,{MAX_USER_NAME_LENGTH - 1}}}", re.ASCII)


class Denied(Exception):
    """This person may not sign in. The message tells them why."""


def account_for(claims: Mapping[str, Any]) -> User:
    """Returns the account of the claims' subject, made if need be, with the role that their groups give now."""
    name = _slurm_name(claims)
    try:
        with transaction.atomic():
            user = _linked_account(claims["sub"], name) or _link_account(claims["sub"], name)
            if not user.is_active:
                raise Denied(f"The account {name} is deactivated.")
            if has_password(user):
                raise Denied(f"The account {name} has a password here, so it signs in with that.")
            _set_role(user, _groups(claims))
    except IntegrityError:
        raise Denied(f"Another sign-in as {name} was under way.") from None
    return user


def _slurm_name(claims: Mapping[str, Any]) -> str:
    claim = settings.OIDC.name_claim
    value = claims.get(claim)
    if not value or not isinstance(value, str):
        raise Denied(f"The provider did not give your Slurm name, in the claim {claim}.")
    if claim == "email" and claims.get("email_verified") in (False, "false"):
        raise Denied("The provider has not verified your mail address.")
    name = without_domain(value)
    if not SLURM_NAME.fullmatch(name):
        raise Denied(f"The provider's claim {claim} does not hold a Slurm user name.")
    return name


def _linked_account(subject: str, name: str) -> User | None:
    user = User.objects.filter(identity__issuer=settings.OIDC.issuer, identity__subject=subject).first()
    if user and user.username != name:
        raise Denied(f"Your account is {user.username}, but the provider now calls you {name}. An admin can rename it.")
    return user


def _link_account(subject: str, name: str) -> User:
    """Gives a new subject the account of that name, unless it is somebody's already."""
    namesakes = list(User.objects.filter(username__iexact=name))
    if not all(user.username == name and _is_unclaimed(user) for user in namesakes):
        raise Denied(f"The name {name} belongs to another account here.")
    user = namesakes[0] if namesakes else User.objects.create_user(name)
    Identity.objects.create(user=user, issuer=settings.OIDC.issuer, subject=subject)
    return user


def _is_unclaimed(user: User) -> bool:
    """Returns whether the account is only a name, as a proxy's sign-in makes it."""
    is_researcher = callers.from_user(user).role == Role.USER
    return is_researcher and not has_password(user) and not Identity.objects.filter(user=user).exists()


def _groups(claims: Mapping[str, Any]) -> set[str]:
    value = claims.get(settings.OIDC.groups_claim)
    groups = value if isinstance(value, list) else [value]  # some providers give a lone group as text
    return {group for group in groups if isinstance(group, str)}


def _set_role(user: User, groups: set[str]) -> None:
    user.is_superuser = bool(groups & settings.OIDC.admin_groups)
    user.save(update_fields=["is_superuser"])
    viewers, _ = Group.objects.get_or_create(name=callers.VIEWERS)
    if groups & settings.OIDC.viewer_groups:
        user.groups.add(viewers)
    else:
        user.groups.remove(viewers)
