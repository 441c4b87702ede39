"""The OpenAPI schema. Replies are described by the TypedDicts that the views are checked against."""

from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, cast

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.plumbing import resolve_type_hint
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gpustats.api import warnings
from gpustats.reports.params import Params

View = TypeVar("View", bound=Callable[..., Any])
ERROR_STATUSES = (400, 401, 403, 404, 409, 429, 503)


class Error(TypedDict):
    status: int
    message: str


def described(name: str, params: type[Params] | None, reply: Any, *, csv: bool = False) -> Callable[[View], View]:
    """Returns a decorator that puts a route in the schema, and has it warn of parameters that are not there."""
    reply_schema = _with_any_of(resolve_type_hint(reply))
    reply_schema["properties"]["warnings"] = warnings.SCHEMA
    replies = {(200, "application/json"): reply_schema}
    for status in ERROR_STATUSES:
        replies[status, "application/json"] = resolve_type_hint(Error)
    parameters: list[Any] = [params] if params else []
    if csv:
        replies[200, "text/csv"] = {"type": "string"}
        parameters.append(OpenApiParameter(warnings.HEADER, str, "header", description="For CSV", response=[200]))
    describe = extend_schema(operation_id=name, parameters=parameters, request=None, responses=replies)

    def decorate(view: View) -> View:
        return cast(View, describe(warnings.with_warnings(view, params or Params)))

    return decorate


def _with_any_of(node: Any) -> Any:
    """Returns the schema with `anyOf` for its unions. `oneOf` would refuse a job's usage row, which fits two shapes."""
    if isinstance(node, list):
        return [_with_any_of(item) for item in node]
    if isinstance(node, dict):
        return {"anyOf" if key == "oneOf" else key: _with_any_of(value) for key, value in node.items()}
    return node


class SchemaView(APIView):
    permission_classes = [AllowAny]

    @extend_schema(exclude=True)
    def get(self, request: Request) -> Response:
        return Response(SchemaGenerator().get_schema(public=True))
