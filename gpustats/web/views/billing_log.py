"""Who changed what is billed, and when."""

from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.billing.models import LogEntry
from gpustats.reports import params
from gpustats.reports.errors import Problem
from gpustats.web.pages import history_page

ENTRIES_PER_PAGE = 50


class LogParams(params.Params):
    search = params.Text("Part of who, what or the details")


@history_page
def billing_log(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not caller.sees_everything:
        raise Problem(403, "The billing log is for admins and viewers.")
    search = LogParams.read(request.GET).get("search", "")
    entries = LogEntry.objects.order_by("-id")
    if search:
        entries = entries.filter(Q(actor__icontains=search) | Q(action__icontains=search) | Q(detail__icontains=search))
    page = Paginator(entries, ENTRIES_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "billing_log.html", {"page": page, "search": search})
