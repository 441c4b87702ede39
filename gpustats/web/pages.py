"""What all pages have in common: who is asking, and how errors look."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from rest_framework.exceptions import ValidationError

from gpustats.access import callers
from gpustats.access.callers import Caller
from gpustats.access.signin import ProxyHeaderMiddleware
from gpustats.accounting.levels import LEVELS
from gpustats.reports.errors import Problem, describe, require_history
from gpustats.reports.statement_overview import has_billing

CALLER_KEY = "gpustats.caller"  # in request.META
SECTIONS = {
    "job": "jobs",
    "slurm-job": "jobs",
    "array": "jobs",
    "node": "nodes",
    "card": "health",
}  # the menu entry that a page lies under
BILLING_AREAS = {"statements", "accounts", "prices", "billing-log"}  # first parts of the paths under Billing
PAGES_OF_FORMS = {"job-cancel": "job"}  # for a form that is sent to an address with no page of its own
TITLES = {
    400: "That request has a mistake",
    403: "Not allowed",
    404: "Not found",
    405: "Nothing was done",
    500: "Something went wrong",
}
SESSION_ENDED = "Your session had ended, so nothing was changed or cancelled. Sign in, and try again."


class MenuLink(NamedTuple):
    name: str  # of the URL
    label: str
    url: str


def page(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Makes a view need sign-in and show its errors as pages. It gets the Caller after the request."""

    @wraps(view)
    @never_cache
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            if not request.user.is_authenticated:
                return _ask_to_sign_in(request)
            caller = callers.from_user(request.user)
            request.META[CALLER_KEY] = caller
            return view(request, caller, **arguments)
        except ValidationError as error:
            return error_page(request, 400, describe(error))
        except Problem as error:
            return error_page(request, error.status_code, str(error.detail))
        except DatabaseError:
            return _bare_error(503, "The database is not answering. Nothing is lost; try again in a moment.")

    return guarded


def history_page(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """As `page`, for a view that needs stored history."""

    @page
    @wraps(view)
    def guarded(request: HttpRequest, caller: Caller, **arguments: Any) -> HttpResponse:
        require_history()
        return view(request, caller, **arguments)

    return guarded


def is_htmx(request: HttpRequest) -> bool:
    """Returns whether a page that is already open is fetching a part of itself."""
    return bool(request.headers.get("HX-Request"))


def _ask_to_sign_in(request: HttpRequest) -> HttpResponse:
    if is_htmx(request):  # a redirect would put the form inside the open page
        return HttpResponse(headers={"HX-Refresh": "true"})
    if request.method == "POST":
        messages.error(request, SESSION_ENDED)
    return redirect_to_login(_page_to_return_to(request))


def _page_to_return_to(request: HttpRequest) -> str:
    match = request.resolver_match
    if match and match.url_name in PAGES_OF_FORMS:
        return reverse(PAGES_OF_FORMS[match.url_name], kwargs=match.kwargs)
    return request.get_full_path()


def context(request: HttpRequest) -> dict[str, Any]:
    """Returns what every template may use."""
    caller = request.META.get(CALLER_KEY)
    url_name = request.resolver_match.url_name if request.resolver_match else None
    area = request.path_info.lstrip("/").partition("/")[0]
    return {
        "caller": caller,
        "section": "statements" if area in BILLING_AREAS else SECTIONS.get(url_name or "", url_name),
        "area": area,
        "is_by_proxy": ProxyHeaderMiddleware.header in request.META,
        "links": _menu(caller) if caller else [],
        "sends_notices": settings.NOTICES.is_on and settings.HISTORY_ENABLED,
        "banner": settings.BANNER,
        "currency": settings.CURRENCY,
        "time_zone": settings.TIME_ZONE,
        "levels": LEVELS,
    }


def _menu(caller: Caller) -> list[MenuLink]:
    entries = [
        ("overview", "Overview", caller.sees_everything and settings.HISTORY_ENABLED),
        ("home", "Your jobs" if caller.sees_everything else "Home", settings.HISTORY_ENABLED),
        ("jobs", "GPU Analysis", settings.HISTORY_ENABLED),
        ("nodes", "Nodes", True),
        ("health", "Health", caller.sees_everything and settings.HISTORY_ENABLED),
        ("usage", "Usage", settings.HISTORY_ENABLED),
        ("planning", "Planning", caller.sees_everything and settings.HISTORY_ENABLED),
        ("statements", "Billing", settings.HISTORY_ENABLED and has_billing(caller)),
        ("status", "Status", caller.is_admin),
        ("admin:index", "Admin", caller.is_admin),
    ]
    return [MenuLink(name, label, reverse(name)) for name, label, is_shown in entries if is_shown]


def error_page(request: HttpRequest, status: int, message: str) -> HttpResponse:
    template = "parts/error.html" if is_htmx(request) else "error.html"
    return render(request, template, _error_context(status, message), status=status)


def _bare_error(status: int, message: str) -> HttpResponse:
    """Returns an error page made without the request, whose user would have to come from the database."""
    return HttpResponse(render_to_string("error.html", _error_context(status, message)), status=status)


def _error_context(status: int, message: str) -> dict[str, str]:
    return {"title": TITLES.get(status, "Unavailable"), "message": message}


def _error_outside_a_page(request: HttpRequest, status: int, message: str) -> HttpResponse:
    """Returns an error page that shows who is signed in, where no view has looked that up."""
    try:
        if request.user.is_authenticated:
            request.META[CALLER_KEY] = callers.from_user(request.user)
        return error_page(request, status, message)
    except DatabaseError:
        return _bare_error(status, message)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _error_outside_a_page(request, 404, "There is no such page.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    is_admin = getattr(request.user, "is_superuser", False)
    return _error_outside_a_page(request, 403, "Nobody may do that." if is_admin else "This page is for admins.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Refuses a form. Most often it is from an older tab, as each sign-in makes the earlier forms expire."""
    if request.user.is_authenticated:
        outcome = f"Nothing was done, and you are still signed in as {request.user}."
    else:
        outcome = "Nothing was done, and you are not signed in."
    if form_page := _page_of_expired_form(request, reason):
        messages.error(request, f"The form had expired. {outcome} Try again.")
        return HttpResponseRedirect(form_page)
    cause = "The form has expired, cookies are off, or GPUSTATS_URL is not this site's address."
    return _error_outside_a_page(request, 403, f"{cause} {outcome} Reload the form and try again.")


def _page_of_expired_form(request: HttpRequest, reason: str) -> str | None:
    """Returns the page of ours that sent the form, if a fresh copy of that page would work."""
    if not reason.startswith("CSRF"):  # the other reasons are about the site's address
        return None
    is_signing_in = request.path == reverse("signin")
    if is_signing_in and settings.CSRF_COOKIE_NAME not in request.COOKIES:  # a message needs a cookie too
        return None
    referrer = request.headers.get("Referer", "")
    our_hosts = {request.get_host(), urlsplit(settings.SITE_URL).netloc}
    return referrer if url_has_allowed_host_and_scheme(referrer, our_hosts) else None


def server_error(request: HttpRequest) -> HttpResponse:
    return _bare_error(500, "The server's log says what.")
