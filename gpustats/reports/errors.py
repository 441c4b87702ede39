"""Why a caller gets no answer."""

from typing import Any

from django.conf import settings
from rest_framework.exceptions import APIException, ValidationError


class Problem(APIException):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, **more: Any) -> None:
        super().__init__(message)
        self.status_code, self.headers, self.more = status, headers or {}, more


def describe(error: ValidationError) -> str:
    assert isinstance(error.detail, dict)
    return " ".join(f"{name}: {str(next(iter(said))).rstrip('.')}." for name, said in error.detail.items())


def require_history() -> None:
    if not settings.HISTORY_ENABLED:
        raise Problem(404, "Stored history is off (NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN).")
