"""Who is asking, and which jobs they may see."""

import logging
from dataclasses import dataclass
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import Error as DatabaseError
from django.db.models import QuerySet
from django.utils import timezone

from gpustats.access.leaders import accounts_led_by
from gpustats.access.models import Origin, Role, Token, digest
from gpustats.ledger.models import Job
from gpustats.ledger.scope import EVERYTHING, NOTHING, Scope
from gpustats.lib import quick
from gpustats.lib.errors import first_line

logger = logging.getLogger(__name__)
VIEWERS = "viewers"  # the Django group
RANKED_ROLES = (Role.USER, Role.VIEWER, Role.ADMIN)  # those of people, lowest first
LAST_USE_PRECISION = timedelta(minutes=1)


@dataclass(frozen=True)
class Caller:
    name: str
    role: str

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def sees_everything(self) -> bool:
        return self.role in (Role.ADMIN, Role.VIEWER)


def scope_of(caller: Caller) -> Scope:
    """Returns what a caller may see: everything, or their own jobs and those of the accounts that they lead."""
    if caller.sees_everything:
        return EVERYTHING
    if caller.role != Role.USER or not caller.name:
        return NOTHING
    return Scope(user=caller.name, accounts=tuple(sorted(accounts_led_by(caller.name))))


def visible_jobs(caller: Caller) -> QuerySet[Job]:
    return scope_of(caller).jobs()


def from_token(secret: str) -> Caller | None:
    """Returns the caller that a token stands for, or None if it is unknown, revoked or expired."""
    tokens = quick.rows(Token, "digest", digest(secret))
    if not tokens:
        return None
    (token,) = tokens  # digests are unique
    if token.status != "valid":
        return None
    _note_use(token)
    return Caller(token.name, role_of(token))


def role_of(token: Token) -> str:
    """Returns the role that a token has now. One that people made for themselves never outranks them."""
    if token.origin != Origin.PAGE or token.role not in (Role.VIEWER, Role.ADMIN):
        return token.role
    owner = User.objects.filter(username=token.name).first()
    if owner is None:
        return Role.USER
    return min(token.role, from_user(owner).role, key=RANKED_ROLES.index)


def _note_use(token: Token) -> None:
    now = timezone.now()
    if token.last_used and abs(now - token.last_used) <= LAST_USE_PRECISION:
        return
    try:
        Token.objects.filter(id=token.id).update(last_used=now)
    except DatabaseError as error:  # a full disk must not stop reads
        logger.warning("The use of the token %s was not recorded: %s", token.name, first_line(error))


def from_user(user: User) -> Caller:
    if user.is_superuser:
        return Caller(user.username, Role.ADMIN)
    if user.groups.filter(name=VIEWERS).exists():
        return Caller(user.username, Role.VIEWER)
    return Caller(user.username, Role.USER)
