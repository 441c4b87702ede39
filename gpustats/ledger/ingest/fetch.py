"""Reads windows from Prometheus, with enough on each side to know how long readings hold."""

import math
import time
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.contradictions import FROZEN_AFTER_SECONDS
from gpustats.accounting.measurements import HOUR
from gpustats.accounting.step_functions import TIMEOUT_INTERVALS
from gpustats.accounting.window import Window, measure
from gpustats.ledger import bulk
from gpustats.lib.errors import UserError
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.reader import Pending, Reader

LAG = 60  # scrapes in flight, and VictoriaMetrics's delay
SETTLE_AFTER_SECONDS = 900  # samples later than this need a backfill
# Fixed, so that an hour gives the same figures whenever it is read. It suits intervals of up to two minutes.
HOUR_MARGIN_SECONDS = 310
# Values refresh every 30 s by default. A shorter look back would often see none change, and have to read again.
SHORTEST_LOOK_BACK = 80
SPACINGS_TO_SHOW_A_CHANGE = 4  # of interval: the gap at the change, and three like ones


@dataclass(frozen=True)
class Request:
    start: int
    end: int
    margin: int
    made_at: int
    pending: Pending

    @property
    def is_final(self) -> bool:
        return is_closed(self.start, self.made_at)


def is_closed(hour: int, now: float) -> bool:
    return hour + HOUR + SETTLE_AFTER_SECONDS <= now


def reader(connections: int = 2) -> Reader:
    if not settings.HISTORY_ENABLED:
        raise UserError("Stored history is off; set NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN=true to keep it.")
    return Reader(prometheus(), settings.CAPTURE_FILTER, connections)


def margin_for(interval: float) -> int:
    return math.ceil(TIMEOUT_INTERVALS * interval) + 5


def look_back(margin: int) -> int:
    """The seconds to read before a window. With a full margin, enough to show a freeze or an old XID."""
    if margin >= HOUR_MARGIN_SECONDS:
        return margin + FROZEN_AFTER_SECONDS
    return max(margin, SHORTEST_LOOK_BACK)


def request(source: Reader, start: int, end: int, margin: int = HOUR_MARGIN_SECONDS) -> Request:
    now = int(time.time())
    until = max(min(end + margin, now), end)
    return Request(start, end, margin, now, source.request(start - look_back(margin), until))


def receive(source: Reader, asked: Request) -> Window:
    """Accounts for a request's samples, and reads again with a wider margin if they call for one."""
    with bulk.no_garbage_collection():
        window = measure(source.collect(asked.pending), asked.start, asked.end)
    if margin := wider_margin(window, asked.margin):
        return receive(source, request(source, asked.start, asked.end, margin))
    return window


def wider_margin(window: Window, margin: int) -> int | None:
    """The margin with which to read a window again, or None if the one that it was read with will do."""
    needed = margin_for(window.longest_interval)
    if margin < HOUR_MARGIN_SECONDS:
        # A short margin suits the usual minute, in which nothing depends on the minutes before.
        may_be_an_interval = 0 < window.unclear_gap <= margin
        if window.interval_unknown or may_be_an_interval or window.may_be_frozen or window.xids:
            return max(needed, HOUR_MARGIN_SECONDS)
    elif window.unclear_gap:
        needed = max(needed, SPACINGS_TO_SHOW_A_CHANGE * max(math.ceil(window.unclear_gap), HOUR_MARGIN_SECONDS))
    elif window.interval_unknown:
        needed = max(needed, 2 * HOUR_MARGIN_SECONDS)
    return needed if needed > margin + 2 else None  # scrape times jitter
