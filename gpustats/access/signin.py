"""Signing in by password, with failures throttled, or by a proxy's header."""

import contextlib
import ipaddress
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.auth.middleware import RemoteUserMiddleware
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone

from gpustats.access.models import MAX_USER_NAME_LENGTH, SignInAttempt

THROTTLE_WINDOW = timedelta(minutes=15)
MOST_FAILURES_BY_NAME_AND_ADDRESS = 5
MOST_FAILURES_BY_NAME = 50
MOST_FAILURES_BY_ADDRESS = 50


def peer(request: HttpRequest) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Returns the address at the other end of the connection, which may be a proxy's."""
    try:
        return ipaddress.ip_address(request.META.get("REMOTE_ADDR", "").removeprefix("::ffff:"))
    except ValueError:
        return None


def is_from_proxy(request: HttpRequest) -> bool:
    address = peer(request)
    return address is not None and any(address in network for network in settings.TRUSTED_PROXIES)


def client_address(request: HttpRequest) -> str:
    """Returns the browser's address. Only a trusted proxy, or one on this host, is believed about it."""
    address = peer(request)
    is_relayed = is_from_proxy(request) or (address is not None and address.is_loopback)
    # The last entry is the one that our own proxy wrote.
    entries = request.headers.get("X-Forwarded-For", "").split(",")
    forwarded = entries[-1].strip()[:64]
    return forwarded if is_relayed and forwarded else str(address)


def _is_throttled(name: str, address: str) -> bool:
    attempts = SignInAttempt.objects
    return (
        attempts.filter(name=name, address=address).count() > MOST_FAILURES_BY_NAME_AND_ADDRESS
        or attempts.filter(name=name).count() > MOST_FAILURES_BY_NAME
        or attempts.filter(address=address).count() > MOST_FAILURES_BY_ADDRESS
    )


def _begin_attempt(request: HttpRequest, name: str) -> None:
    """Counts an attempt at a password as failed, or refuses it if too many have."""
    address = client_address(request)
    SignInAttempt.objects.filter(time__lt=timezone.now() - THROTTLE_WINDOW).delete()
    # Written before the check, so that attempts made together count against each other.
    attempt = SignInAttempt.objects.create(name=name, address=address)
    if _is_throttled(name, address):
        attempt.delete()
        raise ValidationError("Too many sign-ins have failed. Try again in 15 minutes.", "throttled")


def _forget_failures(request: HttpRequest, name: str) -> None:
    SignInAttempt.objects.filter(name=name, address=client_address(request)).delete()


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        assert self.request
        name = self.cleaned_data.get("username", "")
        _begin_attempt(self.request, name)
        cleaned = super().clean()
        if self.user_cache:
            _forget_failures(self.request, name)
        return cleaned


class PasswordForm(PasswordChangeForm):
    """Counts a wrong current password as a failed sign-in, or an open session would allow any number of guesses."""

    def __init__(self, request: HttpRequest) -> None:
        assert isinstance(request.user, User)
        super().__init__(request.user, request.POST if request.method == "POST" else None)
        self.request = request

    def clean_old_password(self) -> str:
        name = self.user.get_username()
        _begin_attempt(self.request, name)
        password = super().clean_old_password()
        _forget_failures(self.request, name)
        return password


def without_domain(name: str) -> str:
    """Returns "ana" for ana@ the site's domain. In another domain, that is someone else, whose name stays whole."""
    user_name, _, domain = name.partition("@")
    is_ours = settings.AUTH_STRIP_DOMAIN and domain.isascii() and domain.lower() == settings.AUTH_STRIP_DOMAIN.lower()
    return user_name if is_ours else name


def _name_in_header(request: HttpRequest) -> str:
    name = request.headers.get(settings.AUTH_HEADER, "")
    with contextlib.suppress(UnicodeError):  # the proxy did send Latin-1
        name = name.encode("latin-1").decode()  # WSGI reads every header as Latin-1
    return without_domain(name.strip())


class ProxyHeaderMiddleware(RemoteUserMiddleware):
    header = "gpustats.proxy_user"  # no request header can become this key

    def process_request(self, request: HttpRequest) -> None:
        name = _name_in_header(request) if settings.AUTH_HEADER else ""
        if name and len(name) <= MAX_USER_NAME_LENGTH and is_from_proxy(request):
            request.META[self.header] = name
        # Without a name there is only a session to end, and API calls are spared looking for one.
        if self.header in request.META or settings.SESSION_COOKIE_NAME in request.COOKIES:
            super().process_request(request)
