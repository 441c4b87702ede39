"""Adds entries up into lines, with one line for each user, account, day or other key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from operator import add
from typing import Any

from gpustats.ledger import node_models
from gpustats.ledger.usage.amounts import Amounts
from gpustats.ledger.usage.entries import Entry
from gpustats.lib import times

KeyFunction = Callable[[Entry], Hashable]

KEYS: dict[str, KeyFunction] = {
    "user": lambda entry: entry.owner.user,
    "account": lambda entry: entry.owner.account,
    "partition": lambda entry: entry.owner.partition,
    "qos": lambda entry: entry.owner.qos,
    "cluster": lambda entry: entry.owner.cluster,
    "model": lambda entry: entry.model,
    "node": lambda entry: entry.node,
    "day": lambda entry: times.day_of(entry.since).isoformat(),
    "job": lambda entry: entry.job_id,
    "month": lambda entry: f"{times.day_of(entry.since):%Y-%m}",
}
CALENDAR_KEYS = ("day", "month")


def key_function(by: str) -> KeyFunction:
    """Returns what gives an entry's key. All spellings of a model share one."""
    if by in CALENDAR_KEYS:
        return _once_a_period(KEYS[by])
    if by != "model":
        return KEYS[by]
    key_of_model = cache(node_models.model_keys().key)
    return lambda entry: key_of_model(entry.model)


def _once_a_period(key_of: KeyFunction) -> KeyFunction:
    """Works a date out only for the first of the many entries that a period has."""
    keys: dict[float, Hashable] = {}
    return lambda entry: keys.get(entry.since) or keys.setdefault(entry.since, key_of(entry))


@dataclass
class Line:
    """The sum of the entries that have one key."""

    sums: list[float] = field(default_factory=lambda: list(Amounts()))  # a list is quicker to add to
    job_ids: set[int] = field(default_factory=set)
    counted_jobs: int = 0  # those in daily rollups, whose ids are not at hand

    @property
    def amounts(self) -> Amounts:
        return Amounts(*self.sums)

    @property
    def jobs(self) -> int:
        return self.counted_jobs + len(self.job_ids)

    def add(self, entry: Entry) -> None:
        self.sums = list(map(add, self.sums, entry.amounts))
        self.job_ids.add(entry.job_id)

    def merge(self, other: "Line") -> None:
        self.sums = list(map(add, self.sums, other.sums))
        self.job_ids |= other.job_ids
        self.counted_jobs += other.counted_jobs


def add_up(entries: Iterable[Entry], by: str, onto: dict[Any, Line] | None = None) -> dict[Any, Line]:
    """Returns a line for each key, beginning with the lines in `onto`."""
    lines: dict[Any, Line] = defaultdict(Line, onto or {})
    key_of = key_function(by)
    for entry in entries:
        lines[key_of(entry)].add(entry)
    return lines
