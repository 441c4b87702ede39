"""What all pages have in common: who is asking, and how errors look."""

from collections.abc import Callable
from functools import wraps
from typing import Any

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
from gpustats.api import errors
from gpustats.reports.errors import Problem, describe, require_history

CALLER = "gpustats.caller"
SECTIONS = {"job": "jobs", "slurm-job": "jobs", "node": "nodes"}  # the menu entry that a page lies under
TITLES = {400: "That request has a mistake", 403: "Not allowed", 404: "Not found", 500: "Something went wrong"}


def page(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """The view gets the signed-in Caller after the request."""

    @wraps(view)
    @never_cache
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            if not request.user.is_authenticated:
                if request.headers.get("HX-Request"):
                    return HttpResponse(headers={"HX-Refresh": "true"})
                return redirect_to_login(request.get_full_path())
            request.META[CALLER] = callers.from_user(request.user)
            return view(request, request.META[CALLER], **arguments)
        except ValidationError as error:
            return error_page(request, 400, describe(error))
        except Problem as error:
            return error_page(request, error.status_code, str(error.detail))
        except DatabaseError:
            return _bare_error(503, "The database is not answering. Nothing is lost; try again in a moment.")

    return guarded


def history_page(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @page
    @wraps(view)
    def guarded(request: HttpRequest, caller: Caller, **arguments: Any) -> HttpResponse:
        require_history()
        return view(request, caller, **arguments)

    return guarded


def context(request: HttpRequest) -> dict[str, Any]:
    caller = request.META.get(CALLER)
    everything = bool(caller and caller.sees_everything)
    links = [
        ("overview", "Overview", everything and settings.HISTORY_ENABLED),
        ("jobs", "GPU Analysis", settings.HISTORY_ENABLED),
        ("nodes", "Nodes", True),
        ("usage", "Usage", settings.HISTORY_ENABLED),
        ("status", "Status", caller and caller.is_admin),
        ("admin:index", "Admin", caller and caller.is_admin),
    ]
    here = request.resolver_match and request.resolver_match.url_name
    return {
        "caller": caller,
        "section": SECTIONS.get(here or "", here),
        "is_by_proxy": ProxyHeaderMiddleware.header in request.META,
        "links": [(name, label, reverse(name)) for name, label, shown in links if caller and shown],
        "banner": settings.BANNER,
        "currency": settings.CURRENCY,
        "time_zone": settings.TIME_ZONE,
    }


def error_page(request: HttpRequest, status: int, message: str) -> HttpResponse:
    shown = {"title": TITLES.get(status, "Unavailable"), "message": message}
    return render(
        request, "parts/error.html" if request.headers.get("HX-Request") else "error.html", shown, status=status
    )


def _bare_error(status: int, message: str) -> HttpResponse:
    """Rendered without the request, whose user would have to come from the database."""
    shown = {"title": TITLES.get(status, "Unavailable"), "message": message}
    return HttpResponse(render_to_string("error.html", shown), status=status)


def _is_api(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/") or "text/html" not in request.headers.get("Accept", "")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return errors.not_found(request, exception) if _is_api(request) else _bare_error(404, "There is no such page.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _bare_error(403, "This page is for admins.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _bare_error(
        403, "The form has expired, or GPUSTATS_URL is not this site's address. Reload it and try again."
    )


def server_error(request: HttpRequest) -> HttpResponse:
    return errors.server_error(request) if _is_api(request) else _bare_error(500, "The server's log says what.")
