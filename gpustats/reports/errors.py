"""Why a caller gets no answer."""

from typing import Any

from django.conf import settings
from rest_framework.exceptions import APIException, ValidationError


class Problem(APIException):
    """An HTTP status with a message. Further keywords become fields of the JSON reply."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, **more: Any) -> None:
        super().__init__(message)
        self.status_code = status
        self.headers = headers or {}
        self.more = more


def describe(error: ValidationError) -> str:
    """Returns a sentence for each parameter that was refused."""
    assert isinstance(error.detail, dict)
    sentences = []
    for name, reasons in error.detail.items():
        first_reason = str(next(iter(reasons))).rstrip(".")
        sentences.append(f"{name}: {first_reason}.")
    return " ".join(sentences)


def require_history() -> None:
    if not settings.HISTORY_ENABLED:
        raise Problem(404, "Stored history is off (NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN).")
