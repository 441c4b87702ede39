"""Reads a large cluster a few hundred nodes at a time, so that no process holds all of its samples.

The shards are the same whether one process reads them or many, and so are the figures.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from django.conf import settings

from gpustats.accounting.window import Window
from gpustats.ledger.ingest import fetch
from gpustats.ledger.models import Node
from gpustats.lib.times import DAY
from gpustats.telemetry import exporters
from gpustats.telemetry.reader import Reader


class Shard(NamedTuple):
    """A range of some exporters. Queued messages carry these fields."""

    instances: list[str]  # "" stands for the series that have no such label
    start: int
    end: int
    margin: int


@dataclass
class ShardRead:
    windows: list[Window]  # one for each hour
    unreadable: dict[str, str]  # the series that were left out, each with the reason

    @property
    def names(self) -> set[tuple[str, ...]]:
        return self.windows[0].names  # all are of the same samples


ReadAll = Callable[[Reader, list[Shard]], list[ShardRead]]


def read(reader: Reader, shard: Shard) -> ShardRead:
    return _receive(reader, _request(reader, shard))


def _request(reader: Reader, shard: Shard) -> fetch.Request:
    return fetch.request(reader, shard.start, shard.end, shard.margin, shard.instances)


def _receive(reader: Reader, asked: fetch.Request) -> ShardRead:
    return ShardRead(fetch.receive(reader, asked), reader.take_unreadable())


def read_in_turn(reader: Reader, shards: list[Shard]) -> list[ShardRead]:
    """Reads the shards here. It asks for the next while it works on one."""
    reads = []
    asked = _request(reader, shards[0])
    for shard in shards[1:]:
        asked_next = _request(reader, shard)
        reads.append(_receive(reader, asked))
        asked = asked_next
    return [*reads, _receive(reader, asked)]


_read_all: ContextVar[ReadAll] = ContextVar("read_all", default=read_in_turn)


@contextmanager
def read_by(read_all: ReadAll) -> Iterator[None]:
    """Has the shards of the work inside read in another way, such as by several workers."""
    token = _read_all.set(read_all)
    try:
        yield
    finally:
        _read_all.reset(token)


def request(
    reader: Reader, start: int, end: int, margin: int = fetch.HOUR_MARGIN_SECONDS
) -> Callable[[], list[Window]]:
    """Returns a function that gives a window for each hour. The samples of a small cluster are asked for at once."""
    # A day more, as a read may widen its margin.
    groups = _groups(exporters.instances(reader, start - DAY, end + DAY)) if _may_be_large() else []
    if len(groups) < 2:
        return partial(fetch.receive, reader, fetch.request(reader, start, end, margin))
    return partial(_read_whole, reader, [Shard(instances, start, end, margin) for instances in [[""], *groups]])


def _may_be_large() -> bool:
    """Spares a small site the query for its exporters. One that has workers asks even before it knows its size."""
    node_count = Node.objects.count()
    return bool(node_count > settings.SHARD_NODES or (not node_count and settings.REDIS_URL))


def _groups(instances: list[str]) -> list[list[str]]:
    """Divides the exporters evenly among the fewest shards that will do. Those of one host stay together."""
    by_host = [list(of_host) for _, of_host in groupby(sorted(instances, key=exporters.host), key=exporters.host)]
    shard_count = -(-len(by_host) // settings.SHARD_NODES)
    groups: list[list[str]] = [[] for _ in range(shard_count)]
    for position, of_host in enumerate(by_host):
        groups[position * shard_count // len(by_host)] += of_host
    return groups


def _read_whole(reader: Reader, shards: list[Shard]) -> list[Window]:
    done = list(zip(shards, _read_all.get()(reader, shards), strict=True))
    # Two exporters may publish the same card, which counts once only if they are read together.
    while overlapping := _overlapping([shard_read for _, shard_read in done]):
        instances = [instance for position in overlapping for instance in done[position][0].instances]
        together = shards[0]._replace(instances=instances)
        done = [each for position, each in enumerate(done) if position not in overlapping]
        done.append((together, read(reader, together)))

    windows = [Window(start, end) for start, end in fetch.cut_at_hours(shards[0].start, shards[0].end)]
    for _, shard_read in done:
        for window, part in zip(windows, shard_read.windows, strict=True):
            window.add(part)
        reader.note_unreadable(shard_read.unreadable)
    return windows


def _overlapping(reads: list[ShardRead]) -> set[int]:
    """Returns the positions of the first read that shares a node or a card with others, and of those."""
    for position, first in enumerate(reads):
        sharing = {other for other in range(position + 1, len(reads)) if first.names & reads[other].names}
        if sharing:
            return {position, *sharing}
    return set()
