"""Whether gpustats itself is working, for admins."""

import time
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.doctor import checks
from gpustats.ledger import lock, set_aside
from gpustats.ledger.models import Hour, Price, Task
from gpustats.reports import tiers
from gpustats.reports.errors import Problem
from gpustats.web.pages import page

MAX_NOTES_PER_KIND = 10


class Stretch(NamedTuple):
    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start


class Feature(NamedTuple):
    name: str
    is_on: object  # true or false as a template judges it
    how: str  # or with which setting


@page
def status(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not caller.is_admin:
        raise Problem(403, "This page is for admins.")
    if "checks" in request.GET:  # they may wait for a server, so the page fetches them afterwards
        return render(request, "parts/checks.html", {"checks": tiers.cached("checks", checks.run)})
    state = lock.state()
    context = {
        "features": _features(),
        "tasks": Task.objects.filter(runs__gt=0).order_by("name"),
        "set_aside": set_aside.latest(MAX_NOTES_PER_KIND),
        "set_aside_count": sum(set_aside.counts().values()),
        "empty": _empty_stretches(),
        "cursor": state.cursor,
        "lag": state.cursor and time.time() - state.cursor,
    }
    return render(request, "status.html", context)


def _empty_stretches() -> list[Stretch]:
    """Returns each stretch of hours that was read and held no sample, newest first."""
    stretches: list[Stretch] = []
    empty_hours = Hour.objects.filter(has_data=False).order_by("start")
    for start, end in empty_hours.values_list("start", "read_until"):
        if stretches and stretches[-1].end == start:
            start = stretches.pop().start
        stretches.append(Stretch(start, end))
    return [stretch for stretch in reversed(stretches) if stretch.seconds > 0]


def _features() -> list[Feature]:
    prices = Price.objects.count()
    slurm = "sacct on this machine" if settings.SLURM_SOURCE == "sacct" else settings.SLURM_URL
    return [
        Feature("GPU routes", settings.GPU_ROUTES_ENABLED, "NEXT_PUBLIC_ENABLE_GPU_UTILIZATION"),
        Feature("Stored history", settings.HISTORY_ENABLED, f"In {connection.display_name}"),
        Feature("Slurm", settings.SLURM_SOURCE, slurm or "SLURM_SERVER or GPUSTATS_SLURM_SOURCE"),
        Feature(
            "Routes without a token", settings.PUBLIC_API != "false", f"GPUSTATS_PUBLIC_API is {settings.PUBLIC_API}"
        ),
        Feature("Celery", settings.REDIS_URL, "REDIS_URL"),
        Feature("Sign-in by proxy", settings.AUTH_HEADER, "GPUSTATS_AUTH_HEADER"),
        Feature("Idle policy", settings.IDLE_POLICY.is_on, f"GPUSTATS_IDLE_POLICY is {settings.IDLE_POLICY.mode}"),
        Feature("Job reports by mail", settings.NOTICES.sends_reports, "GPUSTATS_MAIL_JOB_REPORTS; see /mail/preview"),
        Feature("Weekly digest", settings.NOTICES.sends_digests, "GPUSTATS_MAIL_DIGEST; see /mail/preview"),
        Feature("Prices", prices, f"{prices} set, in {settings.CURRENCY}"),
        Feature("Energy cost", settings.PRICE_PER_KWH is not None, "GPUSTATS_PRICE_PER_KWH"),
        Feature("CO₂", settings.CO2_KG_PER_KWH is not None, "GPUSTATS_CO2_KG_PER_KWH"),
    ]
