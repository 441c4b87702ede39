"""What was typed into a page's controls, and what is wrong with it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from rest_framework.exceptions import ValidationError

from gpustats.reports import params

OPEN_JOB = "job"  # any page may have it; the browser reads it


@dataclass(frozen=True)
class Inputs:
    typed: dict[str, list[str]]  # by parameter
    asked: dict[str, Any]  # parsed, without what was refused
    errors: dict[str, str]  # by parameter
    warnings: list[str]

    @property
    def status(self) -> int:
        return 400 if self.errors else 200


def read(request: HttpRequest, known: type[params.Params], also_known: Collection[str] = ()) -> Inputs:
    """Reads the URL without raising, so that a page can keep its controls and show each error beside its field."""
    query = request.GET.copy()
    errors: dict[str, str] = {}
    while True:  # each try drops what the last refused
        try:
            asked = known.read(query)
            break
        except ValidationError as error:
            assert isinstance(error.detail, dict)
            for key, reasons in error.detail.items():
                name = str(key)
                first_reason = str(next(iter(reasons)))
                errors[name] = first_reason.rstrip(".").replace("`to`", "To") + "."
                del query[name]
    warnings = known.warnings(request.GET, [OPEN_JOB, *also_known])
    return Inputs(typed=params.given(request.GET), asked=asked, errors=errors, warnings=warnings)
