"""The API's own views, called in this process by someone who can read the database anyway."""

import os
from urllib.parse import urlencode

from django.http import HttpRequest, QueryDict, StreamingHttpResponse
from django.urls import resolve
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request

from gpustats.access.callers import Caller
from gpustats.access.models import Role
from gpustats.api.rendering import JsonRenderer
from gpustats.lib.errors import UserError
from gpustats.reports.errors import Problem, describe, require_history
from gpustats.terminal.source import Source


class Local(Source):
    def body(self, route: str, query: dict[str, str | None]) -> bytes:
        plain = HttpRequest()
        given = {name: os.fsencode(value) for name, value in query.items() if value is not None}
        plain.GET = QueryDict(urlencode(given))
        request = Request(plain)
        request.auth = Caller("", Role.VIEWER)
        found = resolve(f"/api/v1/{route}", "gpustats.api.urls")
        try:
            require_history()
            reply = vars(found.func)["view_class"]().get(request, **found.kwargs)
        except ValidationError as error:
            raise UserError(describe(error)) from None
        except Problem as error:
            raise UserError(str(error.detail)) from None
        return reply.getvalue() if isinstance(reply, StreamingHttpResponse) else JsonRenderer().render(reply.data)
