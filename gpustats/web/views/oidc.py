"""Signing in through the OIDC provider. It starts from a link, since the CSP lets no form lead to another site."""

import logging
from datetime import timedelta
from urllib.parse import urljoin

from django.conf import settings
from django.contrib import auth
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from gpustats.access import identities
from gpustats.lib.errors import UserError

logger = logging.getLogger(__name__)
NEXT_PAGE_KEY = "oidc_next_page"  # in the session
TIME_TO_SIGN_IN_SECONDS = 3600
SESSION_LIFETIME = timedelta(hours=12)  # a change of groups counts from the next sign-in, so that must come soon


@never_cache
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC.issuer:
        raise Http404
    from gpustats.access import provider

    try:
        redirect = provider.send_to_provider(request, callback_url())
    except UserError as error:
        return _outage(request, error)
    next_page = request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(next_page, allowed_hosts=None)
    request.session[NEXT_PAGE_KEY] = next_page if is_ours else reverse("overview")
    if not request.user.is_authenticated:  # anyone can come here, so their sessions must not pile up
        request.session.set_expiry(TIME_TO_SIGN_IN_SECONDS)
        request.session.clear_expired()
    return redirect


@never_cache
@require_GET
def finish(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC.issuer:
        raise Http404
    from gpustats.access import provider

    try:
        user = identities.account_for(provider.claims_of(request))
    except identities.Denied as error:
        logger.warning("An OIDC sign-in was refused: %s", error)
        return _failure(request, 403, str(error))
    except UserError as error:
        return _outage(request, error)
    next_page = request.session.pop(NEXT_PAGE_KEY, reverse("overview"))
    auth.login(request, user, backend="django.contrib.auth.backends.ModelBackend")
    request.session.set_expiry(timezone.now() + SESSION_LIFETIME)
    return HttpResponseRedirect(next_page)


def callback_url() -> str:
    return urljoin(settings.SITE_URL, reverse("oidc-callback"))


def _outage(request: HttpRequest, error: UserError) -> HttpResponse:
    logger.error("%s", error)
    return _failure(request, 503, "The sign-in provider is not answering as it should. Try again in a moment.")


def _failure(request: HttpRequest, status: int, message: str) -> HttpResponse:
    return render(request, "signin_failed.html", {"message": message}, status=status)
