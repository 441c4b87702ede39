"""The API's own views, called in this process by someone who can read the database anyway."""

import os
from urllib.parse import urlencode

from django.http import HttpRequest, QueryDict, StreamingHttpResponse
from django.urls import resolve
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request

from gpustats.access.callers import Caller
from gpustats.access.models import Role
from gpustats.api.rendering import JsonRenderer
from gpustats.lib.errors import UserError
from gpustats.reports.errors import Problem, describe, require_history
from gpustats.terminal.source import Source


class AsAdmin(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Caller]:
        return None, Caller("", Role.ADMIN)


class LocalRequest(HttpRequest):
    def get_host(self) -> str:
        return "localhost"  # for a link to the next page, whichever hosts the site allows


class Local(Source):
    def body(self, route: str, query: dict[str, str | None]) -> bytes:
        match = resolve(f"/api/v1/{route}", "gpustats.api.urls")
        view = match.func.view_class()  # type: ignore[attr-defined]  # Django's as_view() sets it
        try:
            require_history()
            # Not through `dispatch`, which would hide a database's error that the command can explain better.
            reply = view.get(_request(query), **match.kwargs)
        except ValidationError as error:
            raise UserError(describe(error)) from None
        except Problem as error:
            raise UserError(str(error.detail)) from None
        if isinstance(reply, StreamingHttpResponse):
            return reply.getvalue()
        return JsonRenderer().render(reply.data)


def _request(query: dict[str, str | None]) -> Request:
    given = {name: os.fsencode(value) for name, value in query.items() if value is not None}
    http_request = LocalRequest()
    http_request.GET = QueryDict(urlencode(given))
    return Request(http_request, authenticators=[AsAdmin()])
