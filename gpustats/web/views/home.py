"""The home page of a researcher, and of a leader's group or one of its members."""

import time
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller, scope_of
from gpustats.ledger import folding
from gpustats.ledger.consistency import one_state
from gpustats.lib import times
from gpustats.reports import home, params
from gpustats.reports.waiting import still_reported_since
from gpustats.web import charts, ranges
from gpustats.web.pages import history_page, is_htmx
from gpustats.web.templatetags.figures import link
from gpustats.web.views import jobs
from jobs.record import WAITING

RUNNING_ORDER = "-wastedGpuHours"


class HomeParams(params.Params):
    user = params.Text("One member of the group")


@history_page
@one_state()
def home_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    user = home.user_shown(caller, HomeParams.read(request.GET).get("user"))
    now = home.now(caller, user)
    context = {
        "member": user,
        "led_accounts": scope_of(caller).accounts,
        **_now(caller, user, now),
    }
    if not is_htmx(request):  # a refresh renews only the jobs
        context |= _month(home.month(caller, user, now))
    return render(request, "home.html", context)


def _now(caller: Caller, user: str | None, now: home.Now) -> dict[str, Any]:
    rows = list(folding.ordered(now.running, RUNNING_ORDER)[: home.MOST_JOBS_LISTED])
    still_waiting = {"from": ranges.write_start(still_reported_since()), "state": ",".join(sorted(WAITING))}
    return {
        **jobs.folded_table(caller, now.running, rows, RUNNING_ORDER, findings=()),
        "running": now.running_by_user.total(),
        "waiting": now.waiting_by_user.total(),
        "waiting_jobs": now.longest_waiting,
        "waiting_url": link("jobs", still_waiting, user=user, fold="true"),
    }


def _month(month: home.Month) -> dict[str, Any]:
    return {
        "month": month,
        "today": times.day_of(time.time()),
        "advice_days": home.ADVICE_DAYS,
        "advice_range": ranges.of_preset(f"{home.ADVICE_DAYS}d", time.time()).query,
        "has_cost": month.use["cost"] is not None or bool(month.use["unpricedGpuHours"]),
        "trend": charts.by_day(month.hours_by_day, times.midnight(month.last_month_first_day)),
    }
