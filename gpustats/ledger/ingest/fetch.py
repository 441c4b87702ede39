"""Reads windows from Prometheus, with enough on each side to know how long readings hold."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.contradictions import FROZEN_AFTER_SECONDS
from gpustats.accounting.measurements import HOUR
from gpustats.accounting.step_functions import TIMEOUT_INTERVALS
from gpustats.accounting.window import Window, measure
from gpustats.ledger import bulk
from gpustats.ledger.ingest.history import require_history
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.reader import Pending, Reader

LAG = 60  # seconds that reading stays behind the present, for scrapes in flight and VictoriaMetrics's delay
SETTLE_AFTER_SECONDS = 900  # samples later than this need a backfill
# Fixed, so that an hour gives the same figures whenever it is read. It suits intervals of up to two minutes.
HOUR_MARGIN_SECONDS = 310
# Values refresh every 30 s by default. A shorter look back would often see none change, and have to read again.
SHORTEST_LOOK_BACK_SECONDS = 80
SPACINGS_TO_SHOW_A_CHANGE = 4  # of interval: the gap at the change, and three like ones
SPARE_MARGIN_SECONDS = 5
SCRAPE_JITTER_SECONDS = 2


@dataclass(frozen=True)
class Request:
    """A range whose samples have been asked for, with `margin` seconds more on each side."""

    start: int
    end: int
    margin: int
    instances: Sequence[str]  # none: all exporters
    pending: Pending


def is_closed(hour: int, now: float) -> bool:
    """Returns whether an hour has been over for so long that no more samples are expected."""
    return hour + HOUR + SETTLE_AFTER_SECONDS <= now


def reader(connections: int = 2) -> Reader:
    require_history()
    return Reader(prometheus(), settings.CAPTURE_FILTER, connections)


def margin_for(interval: float) -> int:
    """Returns the seconds of margin that show how long a reading holds, at a scrape interval."""
    return math.ceil(TIMEOUT_INTERVALS * interval) + SPARE_MARGIN_SECONDS


def look_back(margin: int) -> int:
    """Returns the seconds to read before a window. With a full margin, they can show a freeze or an old XID."""
    if margin >= HOUR_MARGIN_SECONDS:
        return margin + FROZEN_AFTER_SECONDS
    return max(margin, SHORTEST_LOOK_BACK_SECONDS)


def request(source: Reader, start: int, end: int, margin: int, instances: Sequence[str] = ()) -> Request:
    """Asks for a range's samples, and does not wait for them."""
    now = int(time.time())
    since = start - look_back(margin)
    until = max(min(end + margin, now), end)
    return Request(start, end, margin, instances, pending=source.request(since, until, instances))


def receive(source: Reader, asked: Request) -> list[Window]:
    """Returns a window for each hour of a request. It reads again with a wider margin if the samples call for one."""
    windows = _measure(source, asked)
    if margin := max(wider_margin(window, asked.margin) or 0 for window in windows):
        return receive(source, request(source, asked.start, asked.end, margin, asked.instances))
    return windows


def _measure(source: Reader, asked: Request) -> list[Window]:
    with bulk.no_garbage_collection():
        samples = source.collect(asked.pending)
        return [measure(samples, start, end) for start, end in cut_at_hours(asked.start, asked.end)]


def cut_at_hours(start: int, end: int) -> list[tuple[int, int]]:
    return [(max(hour, start), min(hour + HOUR, end)) for hour in range(start // HOUR * HOUR, end, HOUR)]


def wider_margin(window: Window, margin: int) -> int | None:
    """Returns the margin with which to read a window again, or None if the one that it was read with will do."""
    needed = margin_for(window.longest_interval)
    if margin < HOUR_MARGIN_SECONDS:
        if _depends_on_earlier_minutes(window, margin):
            return max(needed, HOUR_MARGIN_SECONDS)
    elif window.unclear_gap:
        spacing = max(math.ceil(window.unclear_gap), HOUR_MARGIN_SECONDS)
        needed = max(needed, SPACINGS_TO_SHOW_A_CHANGE * spacing)
    elif window.interval_unknown:
        needed = max(needed, 2 * HOUR_MARGIN_SECONDS)
    if needed <= margin + SCRAPE_JITTER_SECONDS:
        return None
    return needed


def _depends_on_earlier_minutes(window: Window, margin: int) -> bool:
    """Returns whether a short margin is too short. In the usual minute it is not."""
    gap_may_be_an_interval = 0 < window.unclear_gap <= margin
    return window.interval_unknown or gap_may_be_an_interval or window.may_be_frozen or bool(window.xids)
