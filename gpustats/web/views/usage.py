"""GPU time and cost by account, user or another key, under a chart of the days."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import date, timedelta
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.ledger import job_search
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.lib import times
from gpustats.reports import params, usage
from gpustats.reports.errors import Problem
from gpustats.reports.usage_by_job import SortedJobs
from gpustats.web import charts, inputs, ranges
from gpustats.web.pages import history_page
from gpustats.web.range_form import RangeForm
from gpustats.web.templatetags.figures import link
from jobs import accounts

GROUPS = {
    "account": "Account",
    "department": "Department",
    "user": "User",
    "partition": "Partition",
    "model": "GPU model",
    "node": "Node",
    "job": "Job",
    "month": "Month",
}
PRESETS = ("1d", "today", "7d", "30d", "365d", "this-month", "last-month")
NARROWED_BY = [field.name for field in fields(job_search.JobFilter) if field.name not in ("start", "end")]
MOST_ROWS = 200

Filters = dict[str, list[str]]  # as they are in the URL


class ShownFilter(NamedTuple):
    label: str
    values: list[str]
    error: str


class Table(NamedTuple):
    rows: Sequence[usage.Row]
    left_out: int
    rest: usage.Row
    total: usage.Row
    previous_page: int = 0  # 0 for none, like the next
    next_page: int = 0


@history_page
@one_state()
def usage_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    typed_in = inputs.read(request, params.FilterParams, also_known=("range", "by", "page"))
    form = RangeForm(typed_in, default="30d", offered=PRESETS)
    by = form.typed("by").lower() or "account"
    if by not in GROUPS:
        form.refuse("by", f"Usage cannot be shown by {by[:40]!r}. Choose one of these")
    if not re.fullmatch(r"([1-9][0-9]{0,8})?", form.typed("page")):
        form.refuse("by", "The page must be a number from 1")
    filters = {name: values for name, values in typed_in.typed.items() if name in NARROWED_BY}
    context = {
        "inputs": typed_in,
        "form": form,
        "groups": GROUPS,
        "by": by,
        "filters": _shown_filters(filters, form.errors),
        "clusters": job_search.cluster_names() if caller.sees_everything else [],
    }
    if not form.errors:
        try:
            context |= _figures(caller, form, filters, by)
        except Problem as too_long:
            form.refuse("from", str(too_long.detail))
    return render(request, "usage.html", context, status=typed_in.status)


def _shown_filters(filters: Filters, errors: dict[str, str]) -> list[ShownFilter]:
    return [
        ShownFilter(label=name.replace("_", " ").capitalize(), values=values, error=errors.get(name, ""))
        for name, values in filters.items()
    ]


def _figures(caller: Caller, form: RangeForm, filters: Filters, by: str) -> dict[str, Any]:
    chosen = replace(params.to_filter(form.inputs.asked), start=form.range.start, end=form.range.end)
    scope = {**form.range.query, **filters}
    day_lines = usage.read_lines(caller, chosen, "day")
    table = _jobs_table(caller, chosen, int(form.typed("page") or 1)) if by == "job" else _table(caller, chosen, by)
    total = table.total
    context: dict[str, Any] = {
        "scope": scope,
        "heading": GROUPS[by],
        "usage": usage.shape_of_lines(day_lines, "day"),
        "trend": charts.by_day(usage.hours_by_day(day_lines), form.range.start),
        "rows": [{**row, "url": _drill_down(scope, by, row["key"], form.range)} for row in table.rows],
        "left_out": table.left_out,
        "rest": table.rest,
        "previous": table.previous_page,
        "next": table.next_page,
        "total": total,
        "has_cost": total["cost"] is not None or bool(total["unpricedGpuHours"]),
    }
    if by == "department":
        names_by_department = _accounts_by_department(usage.read_lines(caller, chosen, "account"))
        for row in context["rows"]:
            names = names_by_department[row["key"]]
            row["url"] = link("usage", scope, account=names, by="account") if len(names) <= params.MOST_VALUES else ""
    if nodes := filters.get("node"):
        node_lines = usage.read_lines(caller, chosen, "node")
        context["nodes"] = ", ".join(nodes)
        context["node_share"] = usage.node_share(node_lines, nodes)
    return context


def _table(caller: Caller, chosen: JobFilter, by: str) -> Table:
    lines = usage.read_lines(caller, chosen, by)
    largest, rest = usage.split_largest(lines, MOST_ROWS)
    total = usage.total(lines)
    total["jobs"] = usage.count_jobs(caller, chosen, lines)
    return Table(usage.rows(largest, by), len(rest), usage.total(rest), total)


def _jobs_table(caller: Caller, chosen: JobFilter, page: int) -> Table:
    jobs = SortedJobs(caller, chosen)
    last_page = max(math.ceil(jobs.count / MOST_ROWS), 1)
    page = min(page, last_page)
    rows, others, total = jobs.page((page - 1) * MOST_ROWS, MOST_ROWS)
    return Table(
        rows, others["jobs"], others, total, previous_page=page - 1, next_page=page + 1 if page < last_page else 0
    )


def _accounts_by_department(account_lines: usage.Lines) -> dict[str, list[str]]:
    """Returns the accounts as a URL names them."""
    tree = accounts.load()
    names = defaultdict(list)
    for account in sorted(account_lines):
        names[tree.department_of(account)].append(account or "-")
    return names


def _drill_down(scope: dict[str, Any], by: str, key: str, period: ranges.Range) -> str:
    """Returns the URL of the jobs that add up to a row. A node's row has none, as `node` chooses whole jobs."""
    if by in ("job", "node"):
        return ""
    if by == "month":
        return link("usage", scope, _month_within(key, period).query, by="job")
    return link("usage", scope, {by: key or "-"}, by="job")


def _month_within(month: str, period: ranges.Range) -> ranges.Range:
    first_day = date.fromisoformat(f"{month}-01")
    next_first_day = (first_day + timedelta(days=31)).replace(day=1)
    return ranges.Range(max(period.start, times.midnight(first_day)), min(period.end, times.midnight(next_first_day)))
