"""Backfill: settles past hours, in any order and as often as asked."""

import dataclasses
import math
import time
from collections.abc import Iterator

from gpustats.accounting.measurements import HOUR
from gpustats.accounting.window import Window
from gpustats.ledger import bulk, lock, set_aside
from gpustats.ledger.ingest import fetch, store
from gpustats.ledger.ingest.clock import Clock
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, SetAside
from gpustats.lib.errors import UserError
from gpustats.telemetry.reader import Reader

LONGEST_YEARS = 10
LARGE = 100  # nodes
HOURS_AT_ONCE = 4


def whole_hours(start: float, end: float) -> list[int]:
    if start >= end:
        raise UserError("The range is empty; --from must be earlier than --to.")
    end = min(end, time.time() - fetch.LAG)
    if start // HOUR * HOUR >= end:
        raise UserError("The range is in the future; give an earlier --from.")
    if end - start > LONGEST_YEARS * 366 * 24 * HOUR:
        raise UserError(f"The range is over {LONGEST_YEARS} years; give a later --from.")
    return list(range(int(start) // HOUR * HOUR, math.ceil(end), HOUR))


def unread(source: Reader, hours: list[int]) -> list[int]:
    """Leaves out the hours that already gave data from this server and filter."""
    read = Hour.objects.filter(start__range=(hours[0], hours[-1])).values_list("start", "sources")
    done = {start for start, sources in read if source.fingerprint in sources}
    return [hour for hour in hours if hour not in done]


def backfill(source: Reader, hours: list[int], overwrite: bool = False, pause: float = 0) -> Iterator[tuple[int, bool]]:
    """Yields each hour once it is stored, with whether Prometheus had samples for it."""
    if not hours:
        return
    clock = Clock()
    reached = clock.now() - fetch.LAG
    yield from ((hour, False) for hour in hours if hour >= reached)  # this host's clock is ahead
    for reads in _together(_read(source, clock, [hour for hour in hours if hour < reached], pause)):
        done = [(window.hour, bool(window.nodes)) for window, _ in reads]
        with bulk.no_garbage_collection(), lock.writing() as state:
            store.replace_several(state, reads, Changes(), overwrite)
            set_aside.add(SetAside.Kind.SERIES, source.take_unreadable())
        yield from done


def _read(source: Reader, clock: Clock, hours: list[int], pause: float) -> Iterator[tuple[Window, str]]:
    def request(hour: int) -> fetch.Request:
        now = clock.now()
        end = max(min(hour + HOUR, now - fetch.LAG), hour + 1)
        return dataclasses.replace(fetch.request(source, hour, end), made_at=now)

    ahead = None
    for index, hour in enumerate(hours):
        time.sleep(pause if index else 0)
        asked = ahead or request(hour)
        ahead = request(hours[index + 1]) if index + 1 < len(hours) and not pause else None
        yield fetch.receive(source, asked), source.fingerprint if asked.is_final else ""


def _together(reads: Iterator[tuple[Window, str]]) -> Iterator[list[tuple[Window, str]]]:
    """A large cluster's hours are stored a few at a time; a small one's gain nothing by waiting."""
    waiting: list[tuple[Window, str]] = []
    try:
        for read in reads:
            waiting.append(read)
            if len(waiting) == HOURS_AT_ONCE or len(read[0].nodes) < LARGE:
                yield waiting
                waiting = []
    except UserError:
        yield waiting  # what was read before Prometheus failed
        raise
    yield waiting
