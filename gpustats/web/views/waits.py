"""How long jobs waited for their GPUs, by model, partition or another key."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpustats.access.callers import Caller
from gpustats.ledger import job_search
from gpustats.reports import params, waits
from gpustats.web import inputs
from gpustats.web.pages import history_page
from gpustats.web.range_form import RangeForm

GROUPS = {
    "model": "GPU model",
    "partition": "Partition",
    "qos": "QOS",
    "account": "Account",
    "size": "Job size",
    "month": "Month",
}
PRESETS = ("7d", "30d", "365d", "this-month", "last-month")
MOST_ROWS = 200


@history_page
def waits_page(request: HttpRequest, caller: Caller) -> HttpResponse:
    typed_in = inputs.read(request, params.RangeParams, also_known=("range", "by"))
    form = RangeForm(typed_in, default="30d", offered=PRESETS)
    by = form.typed("by").lower() or "model"
    if by not in GROUPS:
        form.refuse("by", f"Waits cannot be shown by {by[:40]!r}. Choose one of these")
    context: dict[str, Any] = {
        "inputs": typed_in,
        "form": form,
        "groups": GROUPS,
        "by": by,
        "clusters": job_search.cluster_names() if caller.sees_everything else [],
    }
    if not form.errors:
        cluster = typed_in.asked.get("cluster")
        rows, total = waits.table(caller, form.range.start, form.range.end, by, cluster)
        context |= {
            "scope": {**form.range.query, "cluster": cluster},
            "heading": GROUPS[by],
            "rows": rows[:MOST_ROWS],
            "left_out": len(rows[MOST_ROWS:]),
            "total": total,
        }
    return render(request, "waits.html", context, status=typed_in.status)
