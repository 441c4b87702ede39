"""Finds the page that was meant by an address with a trailing slash too many or too few."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import Resolver404, resolve
from django.utils.encoding import escape_uri_path


def redirect_to_page(request: HttpRequest) -> HttpResponse | None:
    """Returns a redirect for a request that found nothing, or None if no page was meant. The API is not searched."""
    if request.method not in ("GET", "HEAD"):
        return None
    if _is_page(request.path_info) or not _is_page(_with_other_ending(request.path_info)):
        return None
    url = escape_uri_path(_with_other_ending(request.path))
    if query := request.META.get("QUERY_STRING"):
        url += f"?{query}"
    return HttpResponseRedirect(url)


def _with_other_ending(path: str) -> str:
    return path.rstrip("/") if path.endswith("/") else f"{path}/"


def _is_page(path: str) -> bool:
    try:
        match = resolve(path, "gpustats.web.urls")
    except Resolver404:
        return False
    return match.url_name is not None  # the admin's routes that catch everything have no name
