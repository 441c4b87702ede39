"""What all pages have in common: who is asking, and how errors look."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse
from django.views.decorators.cache import never_cache
from rest_framework.exceptions import ValidationError

from gpustats.access import callers
from gpustats.access.callers import Caller
from gpustats.access.signin import ProxyHeaderMiddleware
from gpustats.accounting.levels import LEVELS
from gpustats.reports.errors import Problem, describe, require_history

CALLER_KEY = "gpustats.caller"  # in request.META
SECTIONS = {"job": "jobs", "slurm-job": "jobs", "node": "nodes"}  # the menu entry that a page lies under
TITLES = {400: "That request has a mistake", 403: "Not allowed", 404: "Not found", 500: "Something went wrong"}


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
    return redirect_to_login(request.get_full_path())


def context(request: HttpRequest) -> dict[str, Any]:
    """Returns what every template may use."""
    caller = request.META.get(CALLER_KEY)
    url_name = request.resolver_match.url_name if request.resolver_match else None
    return {
        "caller": caller,
        "section": SECTIONS.get(url_name or "", url_name),
        "is_by_proxy": ProxyHeaderMiddleware.header in request.META,
        "links": _menu(caller) if caller else [],
        "banner": settings.BANNER,
        "currency": settings.CURRENCY,
        "time_zone": settings.TIME_ZONE,
        "levels": LEVELS,
    }


def _menu(caller: Caller) -> list[MenuLink]:
    entries = [
        ("overview", "Overview", caller.sees_everything and settings.HISTORY_ENABLED),
        ("jobs", "GPU Analysis", settings.HISTORY_ENABLED),
        ("nodes", "Nodes", True),
        ("usage", "Usage", settings.HISTORY_ENABLED),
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


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _bare_error(404, "There is no such page.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _bare_error(403, "This page is for admins.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _bare_error(
        403, "The form has expired, or GPUSTATS_URL is not this site's address. Reload it and try again."
    )


def server_error(request: HttpRequest) -> HttpResponse:
    return _bare_error(500, "The server's log says what.")
