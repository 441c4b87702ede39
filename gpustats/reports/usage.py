"""GPU time and cost within a range, added up by one key.

Everything here is worked out from the ledger's unrounded sums, and rounded last.
"""

import heapq
from collections.abc import Iterable
from datetime import date
from operator import add
from typing import Any, NamedTuple, TypedDict

from django.conf import settings

from gpustats.access.callers import Caller, scope_of
from gpustats.accounting import figures
from gpustats.accounting.devices import short_name
from gpustats.ledger import bulk
from gpustats.ledger.consistency import one_state
from gpustats.ledger.ingest import progress, slurm
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import Job
from gpustats.ledger.usage import departments, totals
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.grouping import CALENDAR_KEYS, Line
from gpustats.lib import times
from gpustats.reports.costs import Costs, costs, unpriced_hours
from gpustats.reports.errors import Problem

Lines = dict[Any, Line]  # by account, day, our job id or whatever else was asked for


class Figures(TypedDict):
    key: str
    jobs: int
    gpuHours: float
    allocatedGpuHours: float | None
    wastedGpuHours: float | None
    idleGpuHours: float | None
    energyKwh: float | None
    avgUtilization: float | None
    coveragePct: float | None


class Row(Figures, Costs):
    unpricedGpuHours: float | None
    unsizedDeviceHours: float


class JobRow(Row):
    id: int
    cluster: str
    userName: str
    jobName: str


class Usage(TypedDict):
    results: list[Row | JobRow]
    currency: str
    timeZone: str
    capturedUntil: str | None
    slurmReadUntil: str | None
    next: str | None  # only by job, and with a limit


class DayHours(NamedTuple):
    """Where a day's GPU-hours went."""

    busy: float = 0
    wasted: float = 0
    unmeasured: float = 0  # although allocated


def read_lines(caller: Caller, chosen: JobFilter, by: str) -> Lines:
    """Returns the unrounded sums of the chosen jobs that the caller may see."""
    if by == "department":
        return departments.usage(scope_of(caller), chosen)
    try:
        return totals.usage(scope_of(caller), chosen, by)
    except totals.RangeTooLong as error:
        raise Problem(400, str(error)) from None


@one_state()
def usage_shape(caller: Caller, chosen: JobFilter, by: str) -> Usage:
    return shape_of_lines(read_lines(caller, chosen, by), by)


def shape_of_lines(lines: Lines, by: str) -> Usage:
    return shape_of_rows(rows(lines, by))


def shape_of_rows(results: Iterable[Row | JobRow]) -> Usage:
    return {
        "results": list(results),
        "currency": settings.CURRENCY,
        "timeZone": settings.TIME_ZONE,
        "capturedUntil": times.iso(progress.captured_until()),
        "slurmReadUntil": times.iso(slurm.read_until()),
        "next": None,
    }


def rows(lines: Lines, by: str) -> list[Row | JobRow]:
    """Returns a row for each line: days and months in order, and anything else with the largest first."""
    results: list[Row | JobRow] = []
    if by == "job":
        results.extend(job_rows(lines))
    else:
        results.extend(_row(str(key), line.jobs, line.amounts) for key, line in lines.items())
    results.sort(key=lambda row: row["key"])
    if by not in CALENDAR_KEYS:
        results.sort(key=size_of, reverse=True)
    return results


def size_of(row: Row) -> float:
    return max(row["gpuHours"], row["allocatedGpuHours"] or 0)


def split_largest(lines: Lines, count: int) -> tuple[Lines, Lines]:
    """Returns the largest lines, and the rest."""

    def seconds(key: Any) -> float:
        sums = lines[key].amounts
        return max(sums.gpu, sums.allocated)

    largest = {key: lines[key] for key in heapq.nlargest(count, lines, seconds)}
    rest = {key: line for key, line in lines.items() if key not in largest}
    return largest, rest


class Total:
    """Adds lines up. What no line knows stays unknown, and a job counts for each line that has it."""

    def __init__(self) -> None:
        self._jobs = 0
        self._sums = list(Amounts())
        self._with_wasted_cost = list(Amounts())

    def add(self, sums: Amounts, jobs: int) -> None:
        self._jobs += jobs
        self._sums = list(map(add, self._sums, sums))
        if sums.known_wasted_cost is not None:
            self._with_wasted_cost = list(map(add, self._with_wasted_cost, sums))

    def row(self) -> Row:
        row = _row("", self._jobs, Amounts(*self._sums))
        row["wastedCost"] = costs(Amounts(*self._with_wasted_cost), None)["wastedCost"]
        return row


def total(lines: Lines) -> Row:
    added_up = Total()
    for line in lines.values():
        added_up.add(line.amounts, line.jobs)
    return added_up.row()


def count_jobs(caller: Caller, chosen: JobFilter, lines: Lines) -> int:
    """Returns how many jobs the chosen lines have. One that is in several, as on two models, counts once."""
    if any(line.counted_jobs for line in lines.values()):
        # Rollups keep no ids, but a job has only one user.
        return sum(line.jobs for line in read_lines(caller, chosen, "user").values())
    return len(set().union(*(line.job_ids for line in lines.values())))


def node_share(node_lines: Lines, nodes: Iterable[str]) -> Row:
    """Returns the total of some nodes' own lines, without the other nodes of their jobs."""
    wanted = {short_name(node).lower() for node in nodes}
    return total({node: line for node, line in node_lines.items() if short_name(node).lower() in wanted})


def hours_by_day(day_lines: Lines) -> dict[date, DayHours]:
    days = {}
    for day, line in day_lines.items():
        sums = line.amounts
        days[date.fromisoformat(day)] = DayHours(
            busy=figures.hours(sums.busy),
            wasted=figures.hours(sums.gpu - sums.busy),
            unmeasured=figures.hours(sums.allocated - sums.gpu),
        )
    return days


def columns(by: str) -> list[str]:
    """Returns the names of the CSV's columns."""
    shape = JobRow if by == "job" else Row
    names = list(shape.__annotations__)
    # Columns are only ever added at the end, so this one follows the job's names too.
    names.remove("unsizedDeviceHours")
    names.append("unsizedDeviceHours")
    return names


def job_rows(lines: Lines) -> list[JobRow]:
    """Returns the rows in the order of the lines."""
    row_by_id: dict[int, JobRow] = {}
    for our_ids in bulk.batches(lines):
        names = Job.objects.filter(id__in=our_ids).values_list("id", "display_id", "cluster", "user", "name")
        for our_id, display_id, cluster, user, name in names:
            line = lines[our_id]
            row = _row(display_id, line.jobs, line.amounts)
            row_by_id[our_id] = {**row, "id": our_id, "cluster": cluster, "userName": user, "jobName": name}
    return [row_by_id[our_id] for our_id in lines]


def _row(key: str, job_count: int, sums: Amounts) -> Row:
    energy_kwh = figures.kilowatt_hours(sums.joules, sums.powered)
    return {
        "key": key,
        "jobs": job_count,
        "gpuHours": figures.hours(sums.gpu),
        "allocatedGpuHours": figures.hours(sums.allocated) if sums.allocations else None,
        "wastedGpuHours": figures.hours(sums.gpu - sums.busy) if sums.gpu else None,
        "idleGpuHours": figures.hours(sums.idle) if sums.measured else None,
        "energyKwh": energy_kwh,
        "avgUtilization": figures.percent(sums.busy, sums.gpu),
        "coveragePct": figures.coverage(sums.measured, sums.held, bool(sums.allocations)),
        **costs(sums, energy_kwh),
        "unpricedGpuHours": unpriced_hours(sums),
        "unsizedDeviceHours": figures.hours(sums.unsized),
    }
