"""Pages that change stored history, and so are for admins alone."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse

from gpustats.access.callers import Caller
from gpustats.reports.errors import Problem
from gpustats.web.pages import history_page


def admin_page(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """As `history_page`, and refuses everyone else."""

    @history_page
    @wraps(view)
    def guarded(request: HttpRequest, caller: Caller, **arguments: Any) -> HttpResponse:
        if not caller.is_admin:
            raise Problem(403, "This page is for admins.")
        return view(request, caller, **arguments)

    return guarded
