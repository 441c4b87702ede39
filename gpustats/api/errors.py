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
    """Returns the reply for an error in a view; None for an unforeseen one, which Django logs and makes a 500."""
    problem = _as_problem(error)
    if problem is None:
        return None
    headers = dict(problem.headers)
    if problem.status_code == 401:
        headers["WWW-Authenticate"] = "Bearer"
    body = {"status": problem.status_code, "message": str(problem.detail), **problem.more}
    return Response(body, problem.status_code, headers=headers)


def _as_problem(error: Exception) -> Problem | None:
    if isinstance(error, Problem):
        return error
    if isinstance(error, ValidationError):
        return Problem(400, describe(error))
    if isinstance(error, APIException):
        return Problem(error.status_code, str(error.detail))
    if isinstance(error, SuspiciousOperation):
        return Problem(400, "The request is too large or malformed.")
    if isinstance(error, UserError):
        return Problem(503, redact(str(error)))
    if isinstance(error, OperationalError | InterfaceError):
        logger.error("The database failed: %s", error)
        return Problem(503, "The database is not answering.")
    return None


def error_reply(status: int, message: str) -> JsonResponse:
    return JsonResponse({"status": status, "message": message}, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> JsonResponse:
    return error_reply(400, "The request is too large or malformed, or its host is not in GPUSTATS_ALLOWED_HOSTS.")


def not_found(request: HttpRequest, exception: Exception) -> JsonResponse:
    return error_reply(404, "There is no such route; /api/schema lists them.")


def server_error(request: HttpRequest) -> JsonResponse:
    return error_reply(500, "Something went wrong; the server's log says what.")
