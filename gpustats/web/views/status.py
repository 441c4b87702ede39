import time

from django.conf import settings
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.api.errors import Problem
from gpustats.ledger import bulk
from gpustats.ledger.models import Price, Task
from gpustats.web.pages import page


@page
def status(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not caller.is_admin:
        raise Problem(403, "This page is for admins.")
    state = bulk.state()
    context = {
        "features": _features(),
        "tasks": Task.objects.filter(runs__gt=0).order_by("name"),
        "cursor": state.cursor,
        "lag": state.cursor and time.time() - state.cursor,
    }
    return render(request, "status.html", context)


def _features() -> list[tuple[str, object, str]]:
    """Each with whether it is on, and how or with which setting."""
    prices = Price.objects.count()
    return [
        ("GPU routes", settings.GPU_ROUTES_ENABLED, "NEXT_PUBLIC_ENABLE_GPU_UTILIZATION"),
        ("Stored history", settings.HISTORY_ENABLED, f"In {connection.display_name}"),
        ("Routes without a token", settings.PUBLIC_API != "false", f"GPUSTATS_PUBLIC_API is {settings.PUBLIC_API}"),
        ("Celery", settings.REDIS_URL, "REDIS_URL"),
        ("Sign-in by proxy", settings.AUTH_HEADER, "GPUSTATS_AUTH_HEADER"),
        ("Prices", prices, f"{prices} set, in {settings.CURRENCY}"),
        ("Energy cost", settings.PRICE_PER_KWH is not None, "GPUSTATS_PRICE_PER_KWH"),
        ("CO₂", settings.CO2_KG_PER_KWH is not None, "GPUSTATS_CO2_KG_PER_KWH"),
    ]
