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
from gpustats.accounting.health.signs import FROM_LEDGER, FROM_PROMETHEUS, PERIOD, Check, Kind, Sign
from gpustats.accounting.health.spans import Span
from gpustats.ledger import bulk, lock, task_status
from gpustats.ledger.health import judging, sign_store
from gpustats.ledger.models import Card, Hour, Timeline, XidEvent
from gpustats.telemetry import health
from gpustats.telemetry.client import PrometheusError, prometheus

logger = logging.getLogger(__name__)
TASK = "health"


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
        if budget == math.inf or judging.is_due():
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
    for hour in hours:
        if failure and (hour.cards_until or 0) >= hour.read_until:
            continue
        with bulk.no_garbage_collection():
            cards = _card_minutes(hour)
            read = None
            try:
                read = None if failure else _read_counters(cards, pool, is_hours_start=cards.start == hour.start)
            except PrometheusError as error:
                failure = error
            _store(hour, cards, read)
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


def _store(hour: Hour, cards: CardMinutes, read: CounterRead | None) -> None:
    """Stores what was found, unless the hour was replaced or checked by another process meanwhile."""
    nodes = {(place.cluster, place.node) for place in cards.places}
    signs = [*cards.presence(), *_xids(cards)]
    with lock.writing() as state:
        stored = Hour.objects.filter(start=hour.start).first()
        if stored is None or _version(stored) != _version(hour):
            return
        sign_store.replace(signs, FROM_LEDGER, Span(cards.start, cards.end), nodes)
        stored.cards_until = cards.end
        if read:
            stored.counters_until = cards.start + cards.periods * PERIOD
            # A node whose samples have expired keeps the signs that it has.
            sign_store.replace(read.signs, FROM_PROMETHEUS, Span(cards.start, stored.counters_until), read.checks)
        _store_cards(cards, read)
        stored.save()
        judging.make_due(state)


def _version(hour: Hour) -> tuple[object, ...]:
    return hour.cards_until, hour.counters_until, hour.is_settled, hour.sources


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


def _store_cards(cards: CardMinutes, read: CounterRead | None) -> None:
    """Adds new cards. What is kept of a known one only grows, so the order of the hours does not matter."""
    columns = ["uuid", "model", "checks", "unhindered_at"]
    stored = {row[0]: row for row in Card.objects.values_list(*columns)}
    rows = dict(stored)
    for row, place in enumerate(cards.places):
        _, model, checks, unhindered_at = rows.get(place.card, ("", "", 0, 0))
        if read:
            checks |= health.checks_of(read.checks, (place.cluster, place.node))
            unhindered_at = max(unhindered_at, read.unhindered_at[row])
        rows[place.card] = place.card, max(model, cards.models[row]), int(checks), unhindered_at
    changed = [row for uuid, row in rows.items() if row != stored.get(uuid)]
    bulk.write(Card._meta.db_table, columns, changed, key=["uuid"])
