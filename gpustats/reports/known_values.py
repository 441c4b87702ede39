"""The values that a filter offers."""

from django.core.cache import cache
from django.db.models import QuerySet
from django.utils.crypto import salted_hmac

from gpustats.access.callers import Caller, scope_of
from gpustats.ledger import parts
from gpustats.ledger.models import Job

# Reading a column of every job is too slow without an index, so the others come from the newest jobs.
INDEXED_FIELDS = ("user", "account")
OTHER_FIELDS = ("partition", "qos", "cluster", "model", "state")
NEWEST_JOBS = 10_000
MOST_OFFERED = 2000  # for each filter
CACHE_SECONDS = 60


def known_values(caller: Caller) -> dict[str, list[str]]:
    """Returns the values in the jobs that the caller may see, by filter."""
    scope = scope_of(caller)
    key = salted_hmac("known values", repr(scope)).hexdigest()  # a change of rights gives another key
    offered: dict[str, list[str]] | None = cache.get(key)
    if offered is None:
        offered = _read(scope.jobs())
        cache.set(key, offered, CACHE_SECONDS)
    return offered


def _read(jobs: QuerySet[Job]) -> dict[str, list[str]]:
    values = {field: set(jobs.values_list(field, flat=True).distinct()) for field in INDEXED_FIELDS}
    for job in jobs.filter(parts.MOVED):
        values["account"] |= job.accounts
    newest = list(jobs.order_by("-start").values(*OTHER_FIELDS, "nodes")[:NEWEST_JOBS])
    for field in OTHER_FIELDS:
        values[field] = {job[field] for job in newest}
    values["node"] = {name for job in newest for name in job["nodes"].split(",")}
    return {field: sorted(names - {""})[:MOST_OFFERED] for field, names in values.items()}
