"""Reads windows from Prometheus, with enough on each side to know how long readings hold."""

import math
import time
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.holding import PATIENCE
from gpustats.accounting.measurements import HOUR
from gpustats.accounting.window import Window, measure
from gpustats.errors import UserError
from gpustats.ledger import bulk
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.reader import Pending, Reader

LAG = 60  # scrapes in flight, and VictoriaMetrics's delay
SETTLE_AFTER = 900  # samples later than this need a backfill
# Fixed, so that an hour gives the same figures whenever it is read. It suits intervals of up to two minutes.
HOUR_MARGIN = 310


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
    return hour + HOUR + SETTLE_AFTER <= now


def reader(connections: int = 2) -> Reader:
    if not settings.HISTORY_ENABLED:
        raise UserError("Stored history is off; set NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN=true to keep it.")
    return Reader(prometheus(), settings.CAPTURE_FILTER, connections)


def margin_for(interval: float) -> int:
    return math.ceil(PATIENCE * interval) + 5


def request(source: Reader, start: int, end: int, margin: int = HOUR_MARGIN) -> Request:
    now = int(time.time())
    return Request(start, end, margin, now, source.request(start - margin, max(min(end + margin, now), end)))


def receive(source: Reader, asked: Request) -> Window:
    with bulk.no_garbage_collection():
        window = measure(source.collect(asked.pending), asked.start, asked.end)
    margin = margin_for(window.longest_interval)
    if window.interval_unknown and asked.margin == HOUR_MARGIN:
        margin = max(margin, 2 * HOUR_MARGIN)
    if margin > asked.margin + 2:  # scrape times jitter
        return receive(source, request(source, asked.start, asked.end, margin))
    return window
