"""Cuts jobs' GPU time into pieces that each have one owner, model, price and stretch of time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from django.db.models import F, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, job_search
from gpustats.ledger.models import Hold, Job, Measurement
from gpustats.ledger.usage.prices import PriceList
from jobs.models import Run


class Amounts(NamedTuple):
    """Seconds, unless named otherwise. All can be added up."""

    gpu: float = 0
    busy: float = 0
    idle: float = 0
    joules: float = 0
    powered: float = 0
    measured: float = 0  # device time, like the next
    held: float = 0
    allocated: float = 0
    allocations: float = 0  # a count; none means that `allocated` is unknown
    priced: float = 0  # a count too; none means that `cost` is unknown
    unpriced: float = 0  # billable, with no price although there are prices
    cost: float = 0
    wasted_cost: float = 0
    unsized: float = 0  # device time that is neither measured nor of a known fraction of a card

    @property
    def known_cost(self) -> float | None:
        """The cost, or None if no billable time had a price."""
        return self.cost if self.priced else None

    @property
    def known_wasted_cost(self) -> float | None:
        """The cost of the time that was not busy, or None if there is no cost or nothing was measured."""
        return max(self.wasted_cost, 0) if self.priced and self.gpu else None

    @property
    def known_unpriced(self) -> float | None:
        """The billable seconds that the cost lacks, or None if there are no prices or nothing is known to bill."""
        return self.unpriced if self.priced or self.unpriced else None


class Owner(NamedTuple):
    user: str
    account: str
    partition: str
    qos: str
    cluster: str


class Entry(NamedTuple):
    job_id: int
    owner: Owner
    model: str  # as it was measured or settled, which is what prices go by
    node: str  # "" unless asked for
    since: float  # the edge that it follows
    amounts: Amounts


def pieces(jobs: QuerySet[Job], edges: Sequence[float], prices: PriceList, by_node: bool = False) -> Iterator[Entry]:
    """The pieces between the first and last edge, cut at each edge and wherever a price changes.

    Call it within `one_state`.
    """
    edges = sorted({*edges, *(moment for moment in prices.changes if edges[0] < moment < edges[-1])})
    jobs = jobs.filter(job_search.overlapping(edges[0], edges[-1]))
    owners, run_owners, allocated, reached = _owners(jobs, edges)
    job_models = cache(lambda: dict(jobs.values_list("id", "model")))
    for index, (start, end) in enumerate(pairwise(edges)):
        if index in reached:
            for job_id, run_id, model, node, billed, amounts in _measured(jobs, start, end, by_node):
                owner = run_owners.get(run_id) or owners[job_id]
                if run_id and not model:  # an old exporter names none, but the GRES type may
                    model = job_models()[job_id]
                amounts = _priced(amounts, billed, prices, prices.per_hour(model, owner.partition, start))
                yield Entry(job_id, owner, model, node, start, amounts)

    for hold in Hold.objects.filter(job__in=jobs, start__lt=edges[-1], end__gte=edges[0]).iterator(bulk.ROWS_AT_ONCE):
        owner = run_owners.get(hold.run_id) or owners[hold.job_id]
        nodes = hold.nodes.split(",") if by_node else [""]
        for index in range(max(bisect_right(edges, hold.start) - 1, 0), len(edges) - 1):
            seconds = min(hold.end, edges[index + 1]) - max(hold.start, edges[index])
            if seconds < 0 or (seconds == 0 and hold.end > hold.start):
                break
            billed, amounts = _held(hold, seconds / len(nodes), hold.job_id in allocated)
            amounts = _priced(amounts, billed, prices, prices.per_hour(hold.model, owner.partition, edges[index]))
            for node in nodes:
                yield Entry(hold.job_id, owner, hold.model, node, edges[index], amounts)


def _owners(
    jobs: QuerySet[Job], edges: Sequence[float]
) -> tuple[dict[int, Owner], dict[int | None, Owner], set[int], set[int]]:
    """Owners by job and, for requeued jobs, by run; the jobs that Slurm bills; the stretches that any job reaches."""
    owners, requeued, allocated, reached = {}, {}, set(), set[int]()
    shared: dict[Owner, Owner] = {}
    columns = ("id", "raw_id", "run_count", "allocated_seconds", "start", "end", *Owner._fields)
    for job_id, raw_id, runs, seconds, start, end, *names in jobs.values_list(*columns).iterator(bulk.ROWS_AT_ONCE):
        owners[job_id] = shared.setdefault(owner := Owner(*names), owner)
        reached.update(range(bisect_right(edges, start) - 1, bisect_right(edges, end)))
        if seconds is not None:
            allocated.add(job_id)
        if runs > 1:
            requeued[job_id] = raw_id
    run_owners: dict[int | None, Owner] = {}
    for batch in bulk.batches(requeued):
        job_of = dict(Hold.objects.filter(job_id__in=batch).exclude(run=None).values_list("run_id", "job_id"))
        runs = Run.objects.filter(job_id__in=[requeued[job_id] for job_id in batch])
        for run_id, account, partition, qos in runs.values_list("id", "account", "partition", "qos"):
            if run_id in job_of:
                run_owners[run_id] = owners[job_of[run_id]]._replace(account=account, partition=partition, qos=qos)
    return owners, run_owners, allocated, reached


def _measured(
    jobs: QuerySet[Job], start: float, end: float, by_node: bool
) -> Iterator[tuple[int, int | None, str, str, float | None, Amounts]]:
    # 1 for all but the hours that an edge falls in, whose sums are taken to lie evenly.
    inside = (Least("last", Value(float(end))) - Greatest("first", Value(float(start)))) / (F("last") - F("first"))
    shared = ("gpu_seconds", "busy_seconds", "idle_seconds", "joules", "power_seconds")
    sums = [Sum(F(name) * F("share") * inside) for name in shared]
    sums += [Sum(F(name) * inside) for name in ("device_seconds", "seen_seconds")]
    rows = Measurement.objects.filter(
        job__in=jobs.filter(job_search.overlapping(start, end)),
        hour__gt=start - HOUR,
        hour__lt=end,
        last__gt=start,
        first__lt=end,
    )
    groups = rows.values_list("job_id", "run_id", "model", "is_allocated", *(["node"] if by_node else []))
    summed = groups.annotate(**{f"sum{index}": total for index, total in enumerate(sums)})
    for row in summed.iterator(bulk.ROWS_AT_ONCE):
        job_id, run_id, model, is_allocated, *node = row[: -len(sums)]
        *measured, seen = row[-len(sums) :]
        amounts = Amounts(*[*measured, 0 if run_id else seen])  # a run's held time comes from Slurm
        billed = 0 if is_allocated else amounts.gpu or None
        yield job_id, run_id, model, "".join(node), billed, amounts


def _held(hold: Hold, seconds: float, slurm_bills: bool) -> tuple[float | None, Amounts]:
    """Returns the billed seconds, or None if the hold does not say what to bill, and the amounts."""
    time = seconds * hold.devices
    if hold.estimate is not None:
        return 0 if slurm_bills else time, Amounts(gpu=time, busy=time * hold.estimate / 100)
    if hold.cards is None:
        return None, Amounts(held=time, unsized=time if hold.is_inferred else 0)
    return seconds * hold.cards, Amounts(held=time, allocated=seconds * hold.cards, allocations=1)


def _priced(amounts: Amounts, billed: float | None, prices: PriceList, price: float | None) -> Amounts:
    if billed is None or not prices:
        return amounts
    if price is None:
        return amounts._replace(unpriced=billed)
    wasted = (amounts.gpu - amounts.busy) * price / HOUR
    return amounts._replace(priced=1, cost=billed * price / HOUR, wasted_cost=wasted)
