"""Backfill: settles past hours, in any order and as often as asked."""

import math
import time
from collections.abc import Callable, Iterator

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, lock, set_aside
from gpustats.ledger.ingest import fetch, shards, store
from gpustats.ledger.ingest.clock import Clock
from gpustats.ledger.ingest.store import HourRead
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, SetAside
from gpustats.lib.errors import UserError
from gpustats.telemetry.reader import Reader

LONGEST_RANGE_YEARS = 10
LARGE_CLUSTER_NODES = 100
HOURS_AT_ONCE = 4  # of a large cluster
MOST_NODE_HOURS_AT_ONCE = 5000


def whole_hours(start: float, end: float) -> list[int]:
    """Returns the start of each hour that a range touches, up to what can be read by now."""
    if start >= end:
        raise UserError("The range is empty", "--from must be earlier than --to")
    first_hour = int(start // HOUR) * HOUR
    end = min(end, time.time() - fetch.LAG)
    if first_hour >= end:
        raise UserError("The range is in the future", "give an earlier --from")
    if end - start > LONGEST_RANGE_YEARS * 366 * 24 * HOUR:
        raise UserError(f"The range is over {LONGEST_RANGE_YEARS} years", "give a later --from")
    return list(range(first_hour, math.ceil(end), HOUR))


def unread(reader: Reader, hours: list[int]) -> list[int]:
    """Leaves out the hours that already gave data from this server and filter."""
    stored = Hour.objects.filter(start__range=(hours[0], hours[-1])).values_list("start", "sources")
    done = {start for start, sources in stored if reader.fingerprint in sources}
    return [hour for hour in hours if hour not in done]


def backfill(reader: Reader, hours: list[int], overwrite: bool = False, pause: float = 0) -> Iterator[tuple[int, bool]]:
    """Yields each hour once it is stored, with whether Prometheus had samples for it."""
    if not hours:
        return
    clock = Clock()
    readable_until = clock.now() - fetch.LAG
    readable_hours = []
    for hour in hours:
        if hour < readable_until:
            readable_hours.append(hour)
        else:
            yield hour, False  # this host's clock is ahead of Prometheus's

    for reads in _in_batches(_read(reader, clock, readable_hours, pause)):
        # Before storing, which takes out of a window the nodes that are better as they are stored.
        outcomes = [(read.window.hour, bool(read.window.nodes)) for read in reads]
        with bulk.no_garbage_collection(), lock.writing() as state:
            store.replace_several(state, reads, Changes(), overwrite)
            set_aside.add(SetAside.Kind.SERIES, reader.take_unreadable())
        yield from outcomes


def _read(reader: Reader, clock: Clock, hours: list[int], pause: float) -> Iterator[HourRead]:
    """Reads hours in turn. Unless it is to pause between them, it asks for the next while it works on one."""
    next_request = None
    for index, hour in enumerate(hours):
        if index:
            time.sleep(pause)
        request = next_request or _request(reader, clock, hour)
        next_request = None
        if index + 1 < len(hours) and not pause:
            next_request = _request(reader, clock, hours[index + 1])
        yield request()


def _request(reader: Reader, clock: Clock, hour: int) -> Callable[[], HourRead]:
    now = clock.now()
    end = min(hour + HOUR, now - fetch.LAG)
    receive = shards.request(reader, hour, max(end, hour + 1))
    source = reader.fingerprint if fetch.is_closed(hour, now) else ""
    return lambda: HourRead(receive()[0], source)


def _in_batches(reads: Iterator[HourRead]) -> Iterator[list[HourRead]]:
    """Groups a large cluster's hours, to be stored a few at a time. A small one's gain nothing by waiting."""
    batch: list[HourRead] = []
    try:
        for read in reads:
            batch.append(read)
            node_count = len(read.window.nodes)
            is_full = len(batch) == HOURS_AT_ONCE or len(batch) * node_count >= MOST_NODE_HOURS_AT_ONCE
            if is_full or node_count < LARGE_CLUSTER_NODES:
                yield batch
                batch = []
    except UserError:
        yield batch  # what was read before Prometheus failed
        raise
    yield batch
