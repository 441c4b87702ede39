"""Cuts jobs' GPU time into entries that each have one owner, model, price and period."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import F, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, job_search
from gpustats.ledger.models import Hold, Job, Measurement
from gpustats.ledger.usage import owners, waste
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.owners import Owner
from gpustats.ledger.usage.prices import PriceList
from gpustats.ledger.usage.pricing import Source, bill, billable_seconds


class HoldRow(NamedTuple):
    """Columns of `models.Hold`, which takes several times as long to make."""

    job_id: int
    run_id: int | None
    start: float
    end: float
    devices: float
    cards: float | None
    estimate: float | None
    nodes: str
    model: str
    is_inferred: bool


class Entry(NamedTuple):
    job_id: int
    owner: Owner
    model: str  # as it was measured or settled, which is what prices go by
    node: str  # "" unless asked for
    since: float  # the start of its period
    amounts: Amounts
    run_id: int | None
    billable_seconds: float | None = None
    hold: HoldRow | None = None  # that it was cut from, unless it was measured


def entries_between(
    jobs: QuerySet[Job], edges: Sequence[float], prices: PriceList, by_node: bool = False, billable_only: bool = False
) -> Iterator[Entry]:
    """Yields the jobs' entries between the first and last edge. Call it within `one_state`.

    A new period begins at each edge, and wherever a price changes.
    `billable_only` saves reading the measurements that an allocation pays for.
    """
    price_changes = [moment for moment in prices.changes if edges[0] < moment < edges[-1]]
    edges = sorted({*edges, *price_changes})
    facts = _JobFacts(jobs.filter(job_search.overlapping(edges[0], edges[-1])), edges, billable_only)
    if not facts.periods_with_jobs:
        return
    entries = _entries(facts, edges, prices, by_node)
    yield from _with_waste_within_cost(entries) if by_node and prices else entries


def _entries(facts: "_JobFacts", edges: Sequence[float], prices: PriceList, by_node: bool) -> Iterator[Entry]:
    for period, (start, end) in enumerate(pairwise(edges)):
        if period in facts.periods_with_jobs:
            yield from _measured_entries(facts, start, end, prices, by_node)
    yield from _held_entries(facts, edges, prices, by_node)


def _with_waste_within_cost(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Yields the entries, and then those that move wasted cost off the nodes where it exceeds the cost."""
    unwasted_costs: dict[tuple[Any, ...], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for entry in entries:
        yield entry
        if entry.run_id and entry.amounts.priced:
            all_but_node = entry.job_id, entry.owner, entry.model, entry.since, entry.run_id
            unwasted_costs[all_but_node][entry.node] += entry.amounts.cost - entry.amounts.wasted_cost
    for (job_id, owner, model, since, run_id), cost_by_node in unwasted_costs.items():
        for node, moved_cost in waste.moves_between_nodes(cost_by_node).items():
            yield Entry(job_id, owner, model, node, since, Amounts(wasted_cost=moved_cost), run_id)


class _JobFacts:
    """What entries need to know of their jobs, read in one pass."""

    def __init__(self, jobs: QuerySet[Job], edges: Sequence[float], billable_only: bool) -> None:
        self.jobs = jobs
        self.measurements = (
            Measurement.objects.filter(is_allocated=False) if billable_only else Measurement.objects.all()
        )
        self.allocated_job_ids: set[int] = set()
        self.periods_with_jobs: set[int] = set()  # indexes into `edges`
        self._owner_by_job: dict[int, Owner] = {}

        distinct_owners: dict[Owner, Owner] = {}  # jobs share these, to save memory
        requeued_raw_ids = {}
        has_excess = False
        flagged = jobs.annotate(may_exceed=waste.MAY_EXCEED_ALLOCATION)
        rows = flagged.values_list(
            "id", "raw_id", "run_count", "allocated_seconds", "start", "end", "may_exceed", *Owner._fields
        )
        for row in rows.iterator(bulk.ROWS_AT_ONCE):
            job_id, raw_id, run_count, allocated_seconds, start, end, may_exceed, *names = row
            has_excess = has_excess or may_exceed
            owner = Owner(*names)
            self._owner_by_job[job_id] = distinct_owners.setdefault(owner, owner)
            self.periods_with_jobs.update(range(bisect_right(edges, start) - 1, bisect_right(edges, end)))
            if allocated_seconds is not None:
                self.allocated_job_ids.add(job_id)
            if run_count > 1:
                requeued_raw_ids[job_id] = raw_id
        self._owner_by_run = owners.of_requeued_runs(requeued_raw_ids, self._owner_by_job)

        self.paid_fractions: dict[waste.RunHour, float] = {}
        if has_excess and not billable_only:
            self.paid_fractions = waste.paid_fractions(jobs.filter(waste.MAY_EXCEED_ALLOCATION), edges[0], edges[-1])

    def owner(self, job_id: int, run_id: int | None) -> Owner:
        return self._owner_by_run.get(run_id) or self._owner_by_job[job_id]

    @cached_property
    def model_by_job(self) -> dict[int, str]:
        return dict(self.jobs.values_list("id", "model"))


def _measured_entries(facts: _JobFacts, start: float, end: float, prices: PriceList, by_node: bool) -> Iterator[Entry]:
    """Yields what was measured within one period."""
    has_prices = bool(prices)
    for row in _measured_rows(facts, start, end, by_node):
        job_id = row["job_id"]
        run_id = row["run_id"]
        model = row["model"]
        if run_id and not model:  # an old exporter names none, but the GRES type may
            model = facts.model_by_job[job_id]
        amounts = Amounts(
            gpu=row["gpu"],
            busy=row["busy"],
            idle=row["idle"],
            joules=row["energy"],
            powered=row["powered"],
            measured=row["measured"],
            held=0 if run_id else row["seen"],  # a run's held time comes from Slurm
        )
        owner = facts.owner(job_id, run_id)
        price = prices.per_hour(model, owner, start)
        billable = billable_seconds(amounts, Source.MEASUREMENT, row["is_allocated"])
        amounts = bill(amounts, billable, price, has_prices)
        if "hour" in row:
            paid_fraction = facts.paid_fractions.get(waste.RunHour(run_id, row["model"], row["hour"]), 1)
            amounts = amounts._replace(wasted_cost=amounts.wasted_cost * paid_fraction)
        yield Entry(job_id, owner, model, row.get("node", ""), start, amounts, run_id, billable)


def _measured_rows(facts: _JobFacts, start: float, end: float, by_node: bool) -> Iterator[dict[str, Any]]:
    """Yields the sums within a period. Jobs that may not pay for all that was measured have a row for each hour."""
    columns = ["node"] if by_node else []
    if facts.paid_fractions:
        yield from _measured_sums(facts, facts.jobs.exclude(waste.MAY_EXCEED_ALLOCATION), start, end, columns)
        yield from _measured_sums(facts, facts.jobs.filter(waste.MAY_EXCEED_ALLOCATION), start, end, [*columns, "hour"])
    else:
        yield from _measured_sums(facts, facts.jobs, start, end, columns)


def _measured_sums(
    facts: _JobFacts, jobs: QuerySet[Job], start: float, end: float, columns: list[str]
) -> Iterator[dict[str, Any]]:
    """Has the database add up the jobs' measurements within a period, by run, model and some more columns."""
    measurements = facts.measurements.filter(
        job__in=jobs.filter(job_search.overlapping(start, end)),
        hour__gt=start - HOUR,
        hour__lt=end,
        last__gt=start,
        first__lt=end,
    )
    grouped_by = ["job_id", "run_id", "model", "is_allocated", *columns]

    # The part is 1 unless an edge falls within the measurement, whose sums are then taken to lie evenly.
    seconds_inside = Least("last", Value(float(end))) - Greatest("first", Value(float(start)))
    part_inside = seconds_inside / (F("last") - F("first"))
    sums = measurements.values(*grouped_by).annotate(
        gpu=Sum(F("gpu_seconds") * F("share") * part_inside),
        busy=Sum(F("busy_seconds") * F("share") * part_inside),
        idle=Sum(F("idle_seconds") * F("share") * part_inside),
        energy=Sum(F("joules") * F("share") * part_inside),
        powered=Sum(F("power_seconds") * F("share") * part_inside),
        measured=Sum(F("device_seconds") * part_inside),
        seen=Sum(F("seen_seconds") * part_inside),
    )
    yield from sums.iterator(bulk.ROWS_AT_ONCE)


def _held_entries(facts: _JobFacts, edges: Sequence[float], prices: PriceList, by_node: bool) -> Iterator[Entry]:
    """Yields the jobs' holds, cut at the edges. If asked, each is divided evenly among its nodes."""
    has_prices = bool(prices)
    holds = Hold.objects.filter(job__in=facts.jobs, start__lt=edges[-1], end__gte=edges[0])
    for hold in map(HoldRow._make, holds.values_list(*HoldRow._fields).iterator(bulk.ROWS_AT_ONCE)):
        owner = facts.owner(hold.job_id, hold.run_id)
        job_has_allocation = hold.job_id in facts.allocated_job_ids
        nodes = hold.nodes.split(",") if by_node else [""]
        for since, seconds in _seconds_by_period(hold, edges):
            source, amounts = _held_amounts(hold, seconds / len(nodes))
            price = prices.per_hour(hold.model, owner, since)
            billable = billable_seconds(amounts, source, job_has_allocation)
            amounts = bill(amounts, billable, price, has_prices)
            for node in nodes:
                yield Entry(hold.job_id, owner, hold.model, node, since, amounts, hold.run_id, billable, hold)


def _seconds_by_period(hold: HoldRow, edges: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Yields the start of each period that a hold is in, and its seconds there. A hold of no length is in one."""
    first_period = max(bisect_right(edges, hold.start) - 1, 0)
    for period in range(first_period, len(edges) - 1):
        seconds = min(hold.end, edges[period + 1]) - max(hold.start, edges[period])
        if seconds < 0 or (seconds == 0 and hold.end > hold.start):
            return
        yield edges[period], seconds


def _held_amounts(hold: HoldRow, seconds: float) -> tuple[Source, Amounts]:
    """Returns what kind of hold this is, and what some seconds of it amount to."""
    device_seconds = seconds * hold.devices
    if hold.estimate is not None:
        return Source.SNAPSHOT, Amounts(gpu=device_seconds, busy=device_seconds * hold.estimate / 100)
    if hold.cards is None:
        unsized = device_seconds if hold.is_inferred else 0
        return Source.UNSIZED_HOLD, Amounts(held=device_seconds, unsized=unsized)
    return Source.ALLOCATION, Amounts(held=device_seconds, allocated=seconds * hold.cards, allocations=1)
