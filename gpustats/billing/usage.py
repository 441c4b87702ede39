"""What a month costs today: its usage lines, and the time that cannot be billed."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import QuerySet

from gpustats.billing import money
from gpustats.billing.lines import Charge, DraftLine, digest, in_time_order
from gpustats.billing.models import Line
from gpustats.billing.months import Period
from gpustats.ledger import bulk, job_search, lock
from gpustats.ledger.models import Job, Price
from gpustats.ledger.usage import rollups
from gpustats.ledger.usage.entries import Entry, entries_between
from gpustats.ledger.usage.prices import PriceList

JOB_COLUMNS = ("id", "raw_id", "display_id", "name", "start", "end")
rate_text = cache(money.rate_text)


class LineKey(NamedTuple):
    account: str
    cluster: str
    partition: str
    qos: str
    model: str
    rate: str


class Unbilled(NamedTuple):
    """Time that is on no line, by account."""

    unpriced: dict[str, float]  # GPU-seconds
    unsized: dict[str, float]  # device-seconds


class Usage(NamedTuple):
    lines: list[DraftLine]
    unbilled: Unbilled


def prices_in(period: Period) -> PriceList:
    """Returns the prices by the period's own zone, so that a later change of zone alters no closed month's cost."""
    return PriceList(zone=ZoneInfo(period.zone))


def version(period: Period, prices: PriceList) -> str:
    """Returns a name for all that a period's cost depends on. While it stays the same, so does the cost."""
    columns = [field.attname for field in Price._meta.concrete_fields]
    in_effect = [[getattr(price, name) for name in columns] for since, price in prices.prices if since < period.end]
    return digest(rollups.RULES_VERSION, period, in_effect, lock.changes_until(period.end))


def of_period(period: Period, prices: PriceList, accounts: Collection[str] | None = None) -> Usage:
    """Adds up a period, for some accounts or all. Call it within `one_state`, or under the ledger's lock."""
    charges_by_line: dict[LineKey, dict[tuple[int, str], Charge]] = defaultdict(dict)
    unbilled = Unbilled(defaultdict(float), defaultdict(float))
    jobs = _jobs_of(accounts)
    edges = sorted({period.end, *(moment for moment in prices.changes if moment < period.end)})

    with bulk.no_garbage_collection():
        overlapping = jobs.filter(job_search.overlapping(period.start, period.end))
        job_rows = {row[0]: row for row in overlapping.values_list(*JOB_COLUMNS).iterator(bulk.ROWS_AT_ONCE)}
        for entry in entries_between(jobs, [period.start, period.end], prices, billable_only=True):
            owner = entry.owner
            if accounts is not None and owner.account not in accounts:
                continue
            if entry.amounts.unsized:
                unbilled.unsized[owner.account] += entry.amounts.unsized
            if not entry.billable_seconds:
                continue
            price = prices.find(entry.model, owner, entry.since)
            if price is None:
                unbilled.unpriced[owner.account] += entry.billable_seconds
                continue
            rate = rate_text(price.per_gpu_hour)
            key = LineKey(owner.account, owner.cluster, owner.partition, owner.qos, entry.model, rate)
            until = edges[bisect_right(edges, entry.since)]
            _add(charges_by_line[key], _charge(entry, job_rows[entry.job_id], rate, until))
        return Usage(list(_lines(period.month, charges_by_line)), unbilled)


def _jobs_of(accounts: Collection[str] | None) -> QuerySet[Job]:
    """Returns the jobs that may have a run in one of the accounts."""
    if accounts is None:
        return Job.objects.all()
    return Job.objects.filter(account__in=accounts) | Job.objects.filter(other_accounts__gt="")


def _charge(entry: Entry, job_row: tuple[int, str, str, str, float, float], rate: str, until: float) -> Charge:
    job_id, raw_id, display_id, name, start, end = job_row
    if entry.hold:
        start, end = entry.hold.start, entry.hold.end
    return Charge(
        job_id=job_id,
        raw_id=raw_id,
        display_id=display_id,
        name=name,
        user=entry.owner.user,
        cluster=entry.owner.cluster,
        start=max(start, entry.since),
        end=min(end, until),
        model=entry.model,
        basis="allocated" if entry.amounts.allocations else "measured",
        rate=rate,
        seconds=entry.billable_seconds or 0,
    )


def _add(charges: dict[tuple[int, str], Charge], charge: Charge) -> None:
    """Adds a charge to a line's, where a job has one for each basis."""
    earlier = charges.setdefault((charge.job_id, charge.basis), charge)
    if earlier is not charge:
        earlier.absorb(charge)


def _lines(month: str, charges_by_line: dict[LineKey, dict[tuple[int, str], Charge]]) -> Iterator[DraftLine]:
    for key in sorted(charges_by_line):
        charges = sorted(charges_by_line[key].values(), key=in_time_order)
        seconds = [charge.seconds for charge in charges]
        total_seconds = math.fsum(seconds)
        cents = money.cost_in_cents(total_seconds, Decimal(key.rate))
        for charge, share in zip(charges, money.divide(cents, seconds), strict=True):
            charge.cents = share
        line = Line(
            **key._asdict(),
            key=digest(month, key),
            kind=Line.Kind.USAGE.value,
            month=month,
            seconds=total_seconds,
            cents=cents,
            description=_describe(key),
            charge_count=len(charges),
        )
        yield DraftLine(line, charges)


def _describe(key: LineKey) -> str:
    places = {"cluster": key.cluster, "partition": key.partition, "QOS": key.qos}
    named_places = [f"{label} {name}" for label, name in places.items() if name]
    return ", ".join([key.model or "GPUs", *named_places])
