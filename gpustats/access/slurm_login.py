"""Trades a Slurm token for one of ours. Slurm checks theirs, and nothing here keeps or repeats it."""

import logging
import re
from datetime import timedelta

from django.conf import settings
from django.core.cache import cache
from django.utils import timezone

from gpustats.access.models import MAX_USER_NAME_LENGTH, Origin, Role, Token, is_deactivated
from gpustats.lib.errors import UserError
from jobs.errors import Refused, SlurmError
from jobs.rest import Rest, Unexplained

logger = logging.getLogger(__name__)
LIFETIME = timedelta(days=30)
MOST_TOKENS_KEPT = 10  # for one name
NAME = re.compile(rf"[!-~]{{1,{MAX_USER_NAME_LENGTH}}}")
SLURM_TOKEN = re.compile(r"[A-Za-z0-9._-]{1,8000}")

# A signature cannot be guessed, so these only spare slurmctld. They are loose, as a login node is everyone's address.
THROTTLE_SECONDS = 60
MOST_FAILURES_BY_NAME_AND_ADDRESS = 20
MOST_FAILURES_BY_ADDRESS = 200


class Denied(Exception):
    """The caller is not who they say, or may not log in."""


class Throttled(Exception):
    """Too many logins have failed."""


def log_in(name: str, slurm_token: str, address: str) -> tuple[Token, str]:
    """Returns a new token and its secret. Raises Denied, Throttled, or UserError if Slurm gives no verdict."""
    if not NAME.fullmatch(name) or not SLURM_TOKEN.fullmatch(slurm_token):
        raise Denied("Send a Slurm user name as X-SLURM-USER-NAME, and their token as X-SLURM-USER-TOKEN.")
    limits = {
        f"failed-logins:{address}:{name}": MOST_FAILURES_BY_NAME_AND_ADDRESS,
        f"failed-logins:{address}": MOST_FAILURES_BY_ADDRESS,
    }
    if any(cache.get(key, 0) >= limit for key, limit in limits.items()):
        raise Throttled
    if not _slurm_accepts(name, slurm_token):
        for key in limits:
            cache.set(key, cache.get(key, 0) + 1, THROTTLE_SECONDS)
        raise Denied("Slurm refused that token for that user.")
    require_checking_slurm(name)
    if is_deactivated(name):
        raise Denied("Your account in gpustats is deactivated; ask an admin.")
    return _issue(name)


def require_checking_slurm(name: str) -> None:
    """Raises UserError unless Slurm refuses a false token. A proxy that adds its own would let anyone be anyone."""
    try:
        _slurmrestd(name, "not-a-token").reach_controller()
    except (Refused, Unexplained):
        return
    raise UserError(
        "slurmrestd accepts a false token, so it cannot prove who anyone is",
        "point SLURM_SERVER at a slurmrestd that runs with `-a rest_auth/jwt`, past any proxy that signs requests",
    )


def _slurm_accepts(name: str, slurm_token: str) -> bool:
    slurmrestd = _slurmrestd(name, slurm_token)
    try:
        try:
            slurmrestd.reach_controller()
        except Unexplained:
            slurmrestd.ping()  # Slurm 22.05 gives no cause, and this tells a refusal from an outage
            raise
    except Refused:
        return False
    except SlurmError as error:
        # Only its kind, as Slurm's words may repeat the token.
        logger.warning("Slurm could not check the login of %s (%s).", name, type(error).__name__)
        raise UserError("Slurm cannot check your token now", "try again later, or tell an admin") from None
    return True


def _slurmrestd(name: str, slurm_token: str) -> Rest:
    """Returns a client that has these credentials, and none of the site's."""
    if not settings.SLURM_URL:
        raise UserError("GPUSTATS_SLURM_LOGIN needs slurmrestd to check tokens", "set SLURM_SERVER")
    return Rest(
        url=settings.SLURM_URL,
        version=settings.SLURM_API_VERSION,
        user=name,
        token=slurm_token,
        ca_file=settings.SLURM_CA_FILE,
    )


def _issue(name: str) -> tuple[Token, str]:
    expires = timezone.now() + LIFETIME
    token = Token(name=name, role=Role.USER, origin=Origin.LOGIN, expires=expires)
    secret = token.set_secret()
    token.save()
    logins = Token.objects.filter(name=name, origin=Origin.LOGIN)
    # Revoked ones go first, so that logging in again on one machine never logs another out.
    surplus_ids = list(logins.order_by("is_revoked", "-id").values_list("id", flat=True)[MOST_TOKENS_KEPT:])
    logins.filter(id__in=surplus_ids).delete()
    return token, secret
