"""Signing in by password, with failures throttled, or by a proxy's header."""

import ipaddress
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.middleware import RemoteUserMiddleware
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone

from gpustats.access.models import SignInAttempt

WINDOW = timedelta(minutes=15)
FAILURES_BY_NAME = 5  # from one address; ten times as many from all together
FAILURES_BY_ADDRESS = 50


def peer(request: HttpRequest) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(request.META.get("REMOTE_ADDR", "").removeprefix("::ffff:"))
    except ValueError:
        return None


def is_from_proxy(request: HttpRequest) -> bool:
    address = peer(request)
    return address is not None and any(address in network for network in settings.TRUSTED_PROXIES)


def client_address(request: HttpRequest) -> str:
    address = peer(request)
    relayed = is_from_proxy(request) or (address is not None and address.is_loopback)
    # The last entry is the one that our own proxy wrote.
    forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()[:64]
    return forwarded if relayed and forwarded else str(address)


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        assert self.request
        name, address = self.cleaned_data.get("username", ""), client_address(self.request)
        SignInAttempt.objects.filter(time__lt=timezone.now() - WINDOW).delete()
        # Written before the check, so that attempts made together count against each other.
        attempt = SignInAttempt.objects.create(name=name, address=address)
        by_name = SignInAttempt.objects.filter(name=name)
        if (
            by_name.filter(address=address).count() > FAILURES_BY_NAME
            or by_name.count() > 10 * FAILURES_BY_NAME
            or SignInAttempt.objects.filter(address=address).count() > FAILURES_BY_ADDRESS
        ):
            attempt.delete()
            raise ValidationError("Too many sign-ins have failed. Try again in 15 minutes.", "throttled")
        cleaned = super().clean()
        if self.user_cache:
            by_name.filter(address=address).delete()
        return cleaned


class ProxyHeaderMiddleware(RemoteUserMiddleware):
    header = "gpustats.proxy_user"  # no request header can become this key

    def process_request(self, request: HttpRequest) -> None:
        name = request.headers.get(settings.AUTH_HEADER, "").strip() if settings.AUTH_HEADER else ""
        if name and len(name) <= 150 and is_from_proxy(request):
            request.META[self.header] = name
        # Without a name there is only a session to end, and API calls are spared looking for one.
        if self.header in request.META or settings.SESSION_COOKIE_NAME in request.COOKIES:
            super().process_request(request)
