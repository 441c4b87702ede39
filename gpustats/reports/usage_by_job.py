"""Usage by job, in flat memory however many jobs there are. The rows are sorted on disk."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from gpustats.access.callers import Caller, scope_of
from gpustats.ledger.consistency import one_state
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.usage import totals
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.grouping import Line
from gpustats.reports import usage
from gpustats.reports.usage import JobRow, Row


class Page(NamedTuple):
    rows: list[JobRow]
    others: Row  # the jobs on all other pages
    total: Row


class SortedJobs:
    """The chosen jobs' rows, the largest first."""

    def __init__(self, caller: Caller, chosen: JobFilter) -> None:
        # With no name, it is a temporary file. A reply may be streamed from another thread.
        self._store = sqlite3.connect("", check_same_thread=False)
        self._store.execute("CREATE TABLE job (hours, key, id, row, sums)")
        self.count = 0
        with one_state():
            for lines in totals.usage_by_job(scope_of(caller), chosen):
                self._add(lines)

    def _add(self, lines: dict[int, Line]) -> None:
        stored = []
        for row in usage.job_rows(lines):
            sums = orjson.dumps(lines[row["id"]].sums)
            stored.append((usage.size_of(row), row["key"], row["id"], orjson.dumps(row), sums))
        self._store.executemany("INSERT INTO job VALUES (?, ?, ?, ?, ?)", stored)
        self.count += len(stored)

    def rows(self, offset: int = 0, limit: int | None = None) -> Iterator[JobRow]:
        in_order = "SELECT row FROM job ORDER BY hours DESC, key, id LIMIT ? OFFSET ?"
        for (row,) in self._store.execute(in_order, (-1 if limit is None else limit, offset)):
            yield orjson.loads(row)

    def page(self, offset: int, limit: int) -> Page:
        rows = list(self.rows(offset, limit))
        shown_ids = {row["id"] for row in rows}
        others = usage.Total()
        total = usage.Total()
        for our_id, stored_sums in self._store.execute("SELECT id, sums FROM job"):
            sums = Amounts(*orjson.loads(stored_sums))
            total.add(sums, jobs=1)
            if our_id not in shown_ids:
                others.add(sums, jobs=1)
        return Page(rows, others.row(), total.row())
