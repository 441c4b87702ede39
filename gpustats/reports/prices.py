"""The price list, and which prices a job paid."""

import time
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from gpustats.accounting.measurements import HOUR
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job, Price
from gpustats.ledger.usage.entries import entries_between
from gpustats.ledger.usage.owners import Owner
from gpustats.ledger.usage.prices import PriceList, Rank, rank
from gpustats.lib import times

# Why one price beats another, by the first field of their ranks that differs.
REASONS = {
    "names_qos": "it names the QOS",
    "names_partition": "it names the partition",
    "names_cluster": "it names the cluster",
    "model_length": "it names the model more exactly",
    "since": "it began later",
    "id": "it was set later",
}


class ListedPrice(NamedTuple):
    price: Price
    last_day: date | None  # before the next price for the same subject
    status: str

    @property
    def names(self) -> list[str]:
        """Its names, in the order in which they decide between prices."""
        return [self.price.qos, self.price.partition, self.price.cluster, self.price.model]


class Beaten(NamedTuple):
    price: Price
    reason: str


@dataclass
class Charge:
    """A job's billed time with one model, owner and price."""

    model: str
    owner: Owner
    price: Price | None
    beaten: list[Beaten]  # the other prices that fitted
    too_late: Price | None  # without a price: the first that fits, but had not begun
    gpu_hours: float = 0
    cost: float = 0
    unsized_hours: float = 0  # held, but of an unknown part of a card, and so not billed


def listed() -> list[ListedPrice]:
    """Returns every price, the highest rank first."""
    today = times.day_of(time.time())
    next_day_by_subject: dict[tuple[str, ...], date] = {}
    rows = []
    for _, price in PriceList().prices:  # of those with one subject, the latest comes first
        next_day = next_day_by_subject.get(price.subject)
        next_day_by_subject[price.subject] = price.since
        if price.since > today:
            status = "not begun"
        elif next_day and next_day <= today:
            status = "ended"
        else:
            status = "in effect"
        rows.append(ListedPrice(price, next_day - timedelta(days=1) if next_day else None, status))
    return rows


@one_state()
def charges(job: Job) -> list[Charge]:
    """Returns what a job or a part of one is billed, oldest first, or nothing if the site has no prices."""
    prices = PriceList()
    if not prices:
        return []
    entries = entries_between(Job.objects.filter(id=job.id), [job.start, job.end + 1], prices, billable_only=True)
    by_key: dict[tuple[str, Owner, Price | None], Charge] = {}
    for entry in sorted(entries, key=lambda entry: entry.since):
        if not (entry.billable_seconds or entry.amounts.unsized) or not job.has_run(entry.run_id):
            continue
        key = entry.model, entry.owner, prices.find(entry.model, entry.owner, entry.since)
        if key not in by_key:
            by_key[key] = _explained(prices, entry.model, entry.owner, entry.since)
        by_key[key].gpu_hours += (entry.billable_seconds or 0) / HOUR
        by_key[key].unsized_hours += entry.amounts.unsized / HOUR
        by_key[key].cost += entry.amounts.cost
    return list(by_key.values())


def _explained(prices: PriceList, model: str, owner: Owner, moment: float) -> Charge:
    """Returns a charge with no time yet, which says how its price was chosen."""
    matching = prices.matching(model, owner)
    begun = [price for since, price in matching if since <= moment]
    if not begun:
        too_late = min((price for _, price in matching), key=lambda price: price.since, default=None)
        return Charge(model, owner, price=None, beaten=[], too_late=too_late)
    winner, *losers = begun
    # A price that a later one had ended by then was no rival, unless that later one is the winner.
    latest_by_subject = {price.subject: price for price in reversed(losers)}
    rivals = [price for price in losers if latest_by_subject[price.subject] is price]
    beaten = [Beaten(price, _reason(winner, price)) for price in rivals]
    return Charge(model, owner, winner, beaten, too_late=None)


def _reason(winner: Price, loser: Price) -> str:
    fields = zip(Rank._fields, rank(winner), rank(loser), strict=True)
    return next(REASONS[field] for field, winning, losing in fields if winning != losing)
