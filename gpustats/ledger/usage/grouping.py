"""A line of a usage statement, and what lines can be keyed by."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from operator import add
from typing import Any

from gpustats.ledger import node_models
from gpustats.ledger.usage.entries import Amounts, Entry
from gpustats.lib import times

KeyFunction = Callable[[Entry], Hashable]

KEYS: dict[str, KeyFunction] = {
    "user": lambda piece: piece.owner.user,
    "account": lambda piece: piece.owner.account,
    "partition": lambda piece: piece.owner.partition,
    "qos": lambda piece: piece.owner.qos,
    "cluster": lambda piece: piece.owner.cluster,
    "model": lambda piece: piece.model,
    "node": lambda piece: piece.node,
    "day": lambda piece: times.day_of(piece.since).isoformat(),
    "job": lambda piece: piece.job_id,
}


def key_function(by: str) -> KeyFunction:
    """Returns what gives a piece's key. All spellings of a model share one."""
    if by != "model":
        return KEYS[by]
    key_of_model = cache(node_models.model_keys().key)
    return lambda piece: key_of_model(piece.model)


@dataclass
class Line:
    sums: list[float] = field(default_factory=lambda: list(Amounts()))
    job_ids: set[int] = field(default_factory=set)
    counted_jobs: int = 0  # those in daily rollups, whose ids are not at hand

    @property
    def amounts(self) -> Amounts:
        return Amounts(*self.sums)

    @property
    def jobs(self) -> int:
        return self.counted_jobs + len(self.job_ids)

    def add(self, piece: Entry) -> None:
        self.sums = list(map(add, self.sums, piece.amounts))
        self.job_ids.add(piece.job_id)


def add_up(found: Iterable[Entry], by: str, onto: dict[Any, Line] | None = None) -> dict[Any, Line]:
    lines: dict[Any, Line] = defaultdict(Line, onto or {})
    key_of = key_function(by)
    for piece in found:
        lines[key_of(piece)].add(piece)
    return lines
