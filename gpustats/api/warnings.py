"""Tells a caller which of their parameters were ignored."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import orjson
from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from gpustats.reports.params import Params

HEADER = "X-Gpustats-Warnings"
SCHEMA = {"type": "array", "items": {"type": "string"}, "description": "Only if a parameter was ignored"}


def with_warnings(view: Callable[..., HttpResponseBase], params: type[Params]) -> Callable[..., HttpResponseBase]:
    """Returns a view's method, with a `warnings` list added to its JSON, or a header to its CSV."""

    @wraps(view)
    def warning_view(self: object, request: Request, **arguments: Any) -> HttpResponseBase:
        reply = view(self, request, **arguments)
        if warnings := params.warnings(request.query_params):
            _add(reply, warnings)
        return reply

    return warning_view


def _add(reply: HttpResponseBase, warnings: list[str]) -> None:
    if isinstance(reply, Response):
        reply.data = {**reply.data, "warnings": warnings}
    elif isinstance(reply, HttpResponse):  # JSON that is already encoded
        reply.content = orjson.dumps({**orjson.loads(reply.content), "warnings": warnings})
    else:
        reply[HEADER] = " ".join(warnings).encode("ascii", "backslashreplace").decode()
