"""Every error is JSON, with the HTTP status and a message."""

import logging

from django.core.exceptions import SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, JsonResponse
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.response import Response

from gpustats.lib.errors import UserError
from gpustats.lib.redaction import redact
from gpustats.reports.errors import Problem, describe

logger = logging.getLogger(__name__)


def handle(error: Exception, context: object) -> Response | None:
    if isinstance(error, ValidationError):
        error = Problem(400, describe(error))
    elif isinstance(error, APIException) and not isinstance(error, Problem):
        error = Problem(error.status_code, str(error.detail))
    elif isinstance(error, SuspiciousOperation):
        error = Problem(400, "The request is too large or malformed.")
    elif isinstance(error, UserError):
        error = Problem(503, redact(str(error)))
    elif isinstance(error, OperationalError | InterfaceError):
        logger.error("The database failed: %s", error)
        error = Problem(503, "The database is not answering.")
    if not isinstance(error, Problem):
        return None
    headers = error.headers | ({"WWW-Authenticate": "Bearer"} if error.status_code == 401 else {})
    body = {"status": error.status_code, "message": str(error.detail), **error.more}
    return Response(body, error.status_code, headers=headers)


def _reply(status: int, message: str) -> JsonResponse:
    return JsonResponse({"status": status, "message": message}, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> JsonResponse:
    return _reply(400, "The request is too large or malformed, or its host is not in GPUSTATS_ALLOWED_HOSTS.")


def not_found(request: HttpRequest, exception: Exception) -> JsonResponse:
    return _reply(404, "There is no such route; /api/schema lists them.")


def server_error(request: HttpRequest) -> JsonResponse:
    return _reply(500, "Something went wrong; the server's log says what.")
