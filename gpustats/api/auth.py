"""Tokens and sessions, and who may go without."""

import hmac
from typing import Any

from django.conf import settings
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import SessionAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from gpustats.access import callers
from gpustats.access.callers import Caller
from gpustats.access.models import Role
from gpustats.access.signin import peer
from gpustats.reports.errors import Problem, require_history

PROXY_HEADER_PREFIXES = (
    "forwarded",
    "x-forwarded-",
    "x-real-ip",
    "via",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
)


class CallerAuthentication(SessionAuthentication):
    """Sets `request.auth` to a Caller. The capture token is nobody in particular."""

    def authenticate(self, request: Request) -> tuple[Any, Caller] | None:
        if has_capture_token(request):
            return None
        if secrets := presented_secrets(request):
            caller = _token_holder(request, secrets)
            return (None, caller) if caller else None
        signed_in = super().authenticate(request)
        if signed_in is None:
            return None
        user, _ = signed_in
        return user, callers.from_user(user)


def _token_holder(request: Request, secrets: list[str]) -> Caller | None:
    """Returns the caller of the first valid token, and refuses the request if none is."""
    for secret in secrets:
        if caller := callers.from_token(secret):
            return caller
    # A cron script may still send a capture token that the site no longer sets.
    if request.method == "POST" and not secrets[0].startswith("gst_"):
        return None
    raise Problem(401, "The token is unknown, expired or revoked.")


class CallerScheme(OpenApiAuthenticationExtension):
    target_class = CallerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def presented_secrets(request: Request) -> list[str]:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    bearer = credentials.strip() if scheme.lower() == "bearer" else ""
    api_key = request.headers.get("x-api-key", "").strip()
    return [secret for secret in (bearer, api_key) if secret]


def has_capture_token(request: Request) -> bool:
    wanted = settings.CAPTURE_TOKEN.encode()
    secrets = presented_secrets(request)
    return any(hmac.compare_digest(secret.encode(errors="replace"), wanted) for secret in secrets)


def caller_of(request: Request) -> Caller | None:
    caller: object = request.auth
    return caller if isinstance(caller, Caller) else None


def required_caller(request: Request) -> Caller:
    caller = caller_of(request)
    if caller is None:
        raise Problem(401, "This route needs a token, as `Authorization: Bearer`; `gpustats token create` makes one.")
    return caller


def _refuse_metrics_role(caller: Caller) -> None:
    if caller.role == Role.METRICS:
        raise Problem(403, "A token with the role metrics reads /metrics only.")


def _is_public(request: Request) -> bool:
    """Returns whether the request may go without a token."""
    if settings.PUBLIC_API != "local":
        return bool(settings.PUBLIC_API == "true")
    return is_local(request)


def is_local(request: Request) -> bool:
    """Returns whether the request is from this machine. One that came through a proxy is not."""
    address = peer(request)
    is_forwarded = any(name.lower().startswith(PROXY_HEADER_PREFIXES) for name in request.headers)
    return bool(address and address.is_loopback) and not is_forwarded


class ReadsJobs(BasePermission):
    """For /api/v1, which always needs a caller and stored history."""

    def has_permission(self, request: Request, view: object) -> bool:
        _refuse_metrics_role(required_caller(request))
        require_history()
        return True


class OriginalRoutes(BasePermission):
    """For /api/gpu and the routes under it, which may be open to callers with no token."""

    def has_permission(self, request: Request, view: object) -> bool:
        if not settings.GPU_ROUTES_ENABLED:
            raise Problem(404, "The GPU routes are off (NEXT_PUBLIC_ENABLE_GPU_UTILIZATION).")
        caller = caller_of(request)
        is_capture = request.method == "POST"
        if is_capture and settings.CAPTURE_TOKEN:
            if not has_capture_token(request):
                raise Problem(
                    401, "Capture needs GPU_METRICS_CAPTURE_TOKEN, as `Authorization: Bearer` or `x-api-key`."
                )
        elif caller:
            _refuse_metrics_role(caller)
            if is_capture and not caller.is_admin:
                raise Problem(403, "Only an admin may capture.")
        elif not _is_public(request):
            raise Problem(401, f"This request needs a token, as GPUSTATS_PUBLIC_API is {settings.PUBLIC_API}.")
        return True
