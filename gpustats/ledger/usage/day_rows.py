"""Adds one day's entries up into the rows of its rollups."""

from collections import defaultdict
from typing import Any, NamedTuple

from gpustats.ledger import job_search
from gpustats.ledger.models import Job
from gpustats.ledger.outdating import UNSTEADY
from gpustats.ledger.usage import activity
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.grouping import KEYS, key_function
from gpustats.ledger.usage.owners import Owner
from gpustats.ledger.usage.prices import PriceList

ROLLED_UP = [by for by in KEYS if by != "job"]
ROLLED_UP_BY_OWNER = ("user", "model", "node")  # an owner's rows by user serve every other key too
NO_PREVIOUS_DAY = -1
SUM_COLUMNS = ["start", "jobs", *Amounts._fields]
CLUSTER_COLUMNS = ["by", "key", "previous", "cluster", *SUM_COLUMNS]
OWNER_COLUMNS = ["by", "key", "previous", *Owner._fields, "requeued_id", *SUM_COLUMNS]

Row = tuple[Any, ...]


class DayRows(NamedTuple):
    of_clusters: list[Row]  # for DayUsage
    of_owners: list[Row]  # for OwnerUsage


class _Cell:
    """The entries of one row."""

    def __init__(self) -> None:
        self.parts: list[Amounts] = []
        self.job_ids: set[int] = set()

    def add(self, job_id: int, amounts: Amounts) -> None:
        self.parts.append(amounts)
        self.job_ids.add(job_id)

    def sums(self) -> list[float]:
        return list(map(sum, zip(*self.parts, strict=True)))


def of_day(start: float, end: float, prices: PriceList) -> DayRows:
    """Returns a day's rows. Call it within `one_state`.

    A key has a row for each day on which some of its jobs were last active before. That lets readers count a job once.
    """
    steady_jobs = Job.objects.exclude(UNSTEADY)
    entries = list(entries_between(steady_jobs, [start, end], prices, by_node=True))
    key_functions = {by: key_function(by) for by in ROLLED_UP}
    keys_of_entries = [[(by, key_of(entry)) for by, key_of in key_functions.items()] for entry in entries]

    jobs = list(Job.objects.filter(job_search.overlapping(start, end)).values_list("id", "start", "run_count"))
    older_ids = {job_id for job_id, job_start, _ in jobs if job_start < start}
    requeued_ids = {job_id for job_id, _, run_count in jobs if run_count > 1}
    continued: set[activity.Membership] = set()
    for entry, keys in zip(entries, keys_of_entries, strict=True):
        if entry.job_id in older_ids:
            continued.update((by, key, entry.job_id) for by, key in keys if by != "day")
    previous_days = activity.last_active(Job.objects.all(), continued, 0, start)

    of_clusters: dict[Row, _Cell] = defaultdict(_Cell)
    of_owners: dict[Row, _Cell] = defaultdict(_Cell)
    for entry, keys in zip(entries, keys_of_entries, strict=True):
        job_id, owner = entry.job_id, entry.owner
        # Stored as if the site had prices, so that its first price leaves the days before that as they are.
        amounts = entry.amounts if prices else entry.amounts._replace(unpriced=entry.amounts.billed)
        requeued_id = job_id if job_id in requeued_ids else None
        for by, key in keys:
            previous = previous_days.get((by, key, job_id), NO_PREVIOUS_DAY)
            of_clusters[by, key, previous, owner.cluster].add(job_id, amounts)
            if by in ROLLED_UP_BY_OWNER:
                of_owners[by, key, previous, *owner, requeued_id].add(job_id, amounts)
    return DayRows(
        [(*names, start, len(cell.job_ids), *cell.sums()) for names, cell in of_clusters.items()],
        [(*names, start, 0 if names[-1] else len(cell.job_ids), *cell.sums()) for names, cell in of_owners.items()],
    )
