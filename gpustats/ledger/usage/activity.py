"""When jobs had time in a line of usage. Rollups keep no ids, so this is how they count a job once."""

from typing import Any

from django.db.models import Max, Min, QuerySet

from gpustats.ledger import bulk, job_search
from gpustats.ledger.models import Job
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.grouping import key_function
from gpustats.ledger.usage.prices import PriceList
from gpustats.lib import times

# Says that a job has time in a line: (by, key, job id), such as ("account", "physics", 7).
# A plain tuple, as each entry makes nine.
Membership = tuple[str, Any, int]


def last_active(jobs: QuerySet[Job], memberships: set[Membership], start: float, end: float) -> dict[Membership, float]:
    """Returns the start of each membership's last day in a range. Those of other jobs or no time are left out."""
    # Nearly all were active on the last day, which spares reading the rest of their past.
    last_day = max(times.midnight(times.day_of(end - 1)), start)
    recent = _last_days(jobs, memberships, last_day, end)
    earlier = _last_days(jobs, memberships - recent.keys(), start, last_day)
    return recent | earlier


def _last_days(jobs: QuerySet[Job], memberships: set[Membership], start: float, end: float) -> dict[Membership, float]:
    if start >= end:
        return {}
    key_functions = {by: key_function(by) for by in {by for by, _, _ in memberships}}
    last_days: dict[Membership, float] = {}
    for job_ids in bulk.batches({job_id for _, _, job_id in memberships}):
        batch = jobs.filter(id__in=job_ids)
        extent = batch.filter(job_search.overlapping(start, end)).aggregate(first=Min("start"), last=Max("end"))
        if extent["first"] is None:
            continue
        edges = times.day_edges(max(start, extent["first"]), min(end, extent["last"] + 1))
        for entry in entries_between(batch, edges, PriceList([]), by_node="node" in key_functions):
            day = times.midnight(times.day_of(entry.since))
            for by, key_of in key_functions.items():
                membership = by, key_of(entry), entry.job_id
                if membership in memberships:
                    last_days[membership] = max(last_days.get(membership, day), day)
    return last_days
