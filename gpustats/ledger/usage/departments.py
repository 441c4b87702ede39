"""Usage by department: the accounts' lines, added up along Slurm's tree as it is today."""

from collections import defaultdict
from operator import add

from gpustats.ledger import parts
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage import totals
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.grouping import Line
from gpustats.ledger.usage.prices import PriceList
from gpustats.ledger.usage.selection import Selection, select
from gpustats.lib import times
from jobs import accounts


@one_state()
def usage(scope: Scope, chosen: JobFilter) -> dict[str, Line]:
    tree = accounts.load()
    account_lines = totals.usage(scope, chosen, "account")
    has_rollups = any(line.counted_jobs for line in account_lines.values())
    lines: dict[str, Line] = defaultdict(Line)
    for account, account_line in account_lines.items():
        line = lines[tree.department_of(account)]
        line.sums = list(map(add, line.sums, account_line.sums))
        if has_rollups:
            line.counted_jobs += account_line.jobs
        else:
            line.job_ids |= account_line.job_ids
    if has_rollups and (selection := select(scope, chosen)):
        _count_moved_jobs_once(lines, tree, chosen, selection)
    return lines


def _count_moved_jobs_once(
    lines: dict[str, Line], tree: accounts.Tree, chosen: JobFilter, selection: Selection
) -> None:
    """Rollups keep no ids, so a job that was requeued within a department has been counted for each of its accounts."""
    moved = selection.jobs().filter(id__in=Job.objects.filter(parts.MOVED).values("id"))
    edges = [chosen.start or 0, times.LATEST if chosen.end is None else chosen.end]
    payers: dict[tuple[str, int], set[str]] = defaultdict(set)
    for entry in entries_between(moved, edges, PriceList()):
        if selection.has(entry.owner):
            payers[tree.department_of(entry.owner.account), entry.job_id].add(entry.owner.account)
    for (department, _), names in payers.items():
        lines[department].counted_jobs -= len(names) - 1
