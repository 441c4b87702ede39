"""Joins the API's routes to the pages, and chooses which of the two tells of an error."""

from django.http import HttpRequest, HttpResponse
from django.urls import include, path

from gpustats.api import errors as api_errors
from gpustats.web import pages, slashes

urlpatterns = [
    path("", include("gpustats.api.urls")),
    path("", include("gpustats.api.statements")),
    path("", include("gpustats.web.urls")),
]


def _wants_json(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/") or "text/html" not in request.headers.get("Accept", "")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if redirect := slashes.redirect_to_page(request):
        return redirect
    if _wants_json(request):
        return api_errors.not_found(request, exception)
    return pages.not_found(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    if _wants_json(request):
        return api_errors.server_error(request)
    return pages.server_error(request)


handler400 = api_errors.bad_request
handler403 = pages.forbidden
handler404 = not_found
handler500 = server_error
