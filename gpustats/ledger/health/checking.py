"""Finds the signs in the hours that capture and backfill have stored, and then has the cards judged."""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np
from django.conf import settings
from django.db.models import F, Max, Q

from gpustats.accounting import timeline
from gpustats.accounting.devices import NodeKey
from gpustats.accounting.health import counters, throttling
from gpustats.accounting.health.minutes import CardMinutes
from gpustats.accounting.health.signs import PERIOD, Check, Kind, Sign
from gpustats.accounting.health.spans import Span
from gpustats.ledger import bulk, lock, task_status
from gpustats.ledger.health import judging, storing
from gpustats.ledger.health.card_store import CardRow
from gpustats.ledger.health.storing import CheckedHour, Found
from gpustats.ledger.models import Hour, Timeline, XidEvent
from gpustats.telemetry import health
from gpustats.telemetry.client import PrometheusError, prometheus

logger = logging.getLogger(__name__)
TASK = "health"
HOURS_AT_ONCE = 4  # that are stored together, which spares rewriting every card for each


class CounterRead(NamedTuple):
    signs: list[Sign]
    checks: dict[NodeKey, Check]  # asked for only at the start of an hour
    unhindered_at: list[float]  # by card


def catch_up(budget: float = math.inf, connections: int = 2) -> None:
    """Checks the hours that are due, newest first. With a budget, it waits for a whole period or an XID.

    If Prometheus fails, it goes on with what the ledger shows, and the counters are read the next time.
    """
    deadline = time.monotonic() + budget
    is_due = Q(cards_until__lt=F("read_until")) | Q(counters_until__lte=F("read_until") - PERIOD)
    hours = list(Hour.objects.filter(is_due).order_by("-start"))
    if budget < math.inf:
        hours = [hour for hour in hours if _has_news(hour)]
    try:
        if hours:
            with task_status.recorded(TASK), ThreadPoolExecutor(connections) as pool:
                _check_hours(hours, deadline, pool)
    except PrometheusError as error:
        logger.warning("The cards' health counters could not be read: %s", error)
    finally:
        if judging.is_due() or (budget == math.inf and not hours):
            judging.judge()


def ask_for_unchecked(start: int, end: int) -> None:
    """Makes the hours of a range due that were stored by a version which did not check health."""
    with lock.writing():
        unchecked = Hour.objects.filter(start__gte=start, start__lt=end, cards_until=None)
        unchecked.update(cards_until=F("start"), counters_until=F("start"))


def _has_news(hour: Hour) -> bool:
    if hour.read_until - (hour.counters_until or 0) >= PERIOD:
        return True
    return XidEvent.objects.filter(time__gte=hour.cards_until, time__lt=hour.read_until).exists()


def _check_hours(hours: list[Hour], deadline: float, pool: Executor) -> None:
    failure = None
    for batch in bulk.batches(hours, HOURS_AT_ONCE):
        checked = []
        with bulk.no_garbage_collection():
            for hour in batch:
                if failure and (hour.cards_until or 0) >= hour.read_until:
                    continue
                cards = _card_minutes(hour)
                read = None
                try:
                    read = None if failure else _read_counters(cards, pool, is_hours_start=cards.start == hour.start)
                except PrometheusError as error:
                    failure = error
                checked.append(_checked(hour, cards, read))
                if time.monotonic() > deadline:
                    break
            if checked:
                storing.store(checked)
        if time.monotonic() > deadline:
            break
    if failure:
        raise failure


def _card_minutes(hour: Hour) -> CardMinutes:
    start = hour.counters_until or hour.start
    timelines = Timeline.objects.filter(start__gte=hour.start, start__lt=hour.read_until)
    # A capture's timeline runs on to the next one's start.
    first_start = timelines.filter(start__lte=start).aggregate(start=Max("start"))["start"] or start
    rows = timelines.filter(start__gte=first_start).values_list("cluster", "node", "start", "data")
    by_row = (timeline.unpack(cluster, node, since, bytes(data)) for cluster, node, since, data in rows)
    return CardMinutes.of(chain.from_iterable(by_row), start, hour.read_until)


def _read_counters(cards: CardMinutes, pool: Executor, is_hours_start: bool) -> CounterRead:
    if not (cards.places and cards.periods and settings.PROMETHEUS_URL):
        return CounterRead([], {}, [0] * len(cards.places))
    server = prometheus()
    asked_checks = None
    if is_hours_start:
        asked_checks = pool.submit(health.checks_by_node, server, settings.CAPTURE_FILTER, cards.start, cards.end)
    values = health.CounterReader(server, settings.CAPTURE_FILTER, cards, pool).read()
    checks = asked_checks.result() if asked_checks else {}
    speeds = throttling.judge(cards, values)
    signs = [*counters.signs(cards, values), *cards.signs(Kind.THROTTLED, speeds.is_throttled)]
    period_ends = cards.start + PERIOD * np.arange(1, cards.periods + 1)
    return CounterRead(signs, checks, (speeds.is_unhindered * period_ends).max(axis=1).tolist())


def _checked(hour: Hour, cards: CardMinutes, read: CounterRead | None) -> CheckedHour:
    span = Span(cards.start, cards.end)
    nodes = {(place.cluster, place.node) for place in cards.places}
    from_prometheus = None
    if read:
        # A node whose samples have expired keeps the signs that it has.
        from_prometheus = Found(read.signs, Span(cards.start, cards.start + cards.periods * PERIOD), set(read.checks))
    return CheckedHour(
        hour=hour,
        cards=list(_card_rows(cards, read)),
        stays=Found(list(cards.stays()), span, nodes),
        from_ledger=Found([*cards.freezes(), *_xids(cards)], span, nodes),
        from_prometheus=from_prometheus,
    )


def _xids(cards: CardMinutes) -> Iterator[Sign]:
    """Gives each error to the card that sat in its place at the time."""
    errors = XidEvent.objects.filter(time__gte=cards.start, time__lt=cards.end)
    by_position: dict[tuple[str, str, str], list[XidEvent]] = {}
    for error in errors:
        by_position.setdefault((error.cluster, error.node, error.gpu), []).append(error)
    for row, place in enumerate(cards.places):
        for error in by_position.get((place.cluster, place.node, place.gpu), []):
            minute = int(error.time - cards.start) // 60
            if cards.is_seen[row, max(minute - 1, 0) : minute + 1].any():
                yield Sign(place, Kind.XID, error.time, error.time, error.code)


def _card_rows(cards: CardMinutes, read: CounterRead | None) -> Iterator[CardRow]:
    for row, place in enumerate(cards.places):
        checks = health.checks_of(read.checks, (place.cluster, place.node)) if read else 0
        unhindered_at = read.unhindered_at[row] if read else 0
        yield CardRow(place.card, model=cards.models[row], checks=int(checks), unhindered_at=unhindered_at)
