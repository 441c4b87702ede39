"""Capture: append what lies past the cursor, then settle the hours that have closed."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.matching import ID_REUSED_AFTER, Match
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, lock, set_aside, task_status
from gpustats.ledger.ingest import fetch, progress, store
from gpustats.ledger.ingest.clock import Clock
from gpustats.ledger.linking.job_totals import summarize
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, Job, SetAside
from gpustats.telemetry.reader import Reader

SHORTEST_REHEARSAL = 300


@dataclass(frozen=True)
class Outcome:
    captured: int
    updated: int
    marked_complete: int


def capture(budget: float = math.inf) -> Outcome:
    """Works in steps of an hour at most, each its own transaction, and starts none after `budget` seconds."""
    deadline, changes = time.monotonic() + budget, Changes()
    with task_status.recorded("capture"), fetch.reader() as source:
        now = Clock().now()
        progress.take_back_future(now, changes)
        target = now - fetch.LAG
        while (cursor := lock.state().cursor or _first_start(target)) < target:
            _step(source, cursor, target, changes)
            if time.monotonic() > deadline:
                break
        due = Hour.objects.filter(is_settled=False, start__lte=now - HOUR - fetch.SETTLE_AFTER_SECONDS)
        for count, hour in enumerate(due.order_by("start").values_list("start", flat=True)):
            if count and time.monotonic() > deadline:
                break
            _settle(source, hour, changes)
    return Outcome(len(changes.created), len(changes.updated - changes.created), len(changes.completed))


def on_schedule() -> None:
    capture(budget=max(settings.CAPTURE_INTERVAL - 10, 10))


def _first_start(target: int) -> int:
    return (target - HOUR) // HOUR * HOUR


def _step(source: Reader, cursor: int, target: int, changes: Changes) -> None:
    hour = cursor // HOUR * HOUR
    end = min(hour + HOUR, target)
    record = Hour.objects.filter(start=hour).first() or Hour(hour, read_until=hour)
    window = None
    if fetch.is_closed(hour, target + fetch.LAG):
        if source.fingerprint not in record.sources:
            _settle(source, hour, changes)
    elif record.read_until < end:
        margin = fetch.HOUR_MARGIN_SECONDS
        if end - record.read_until < fetch.HOUR_MARGIN_SECONDS:
            margin = fetch.margin_for(lock.state().longest_interval)
        window = fetch.receive(source, fetch.request(source, record.read_until, end, margin))
    with bulk.no_garbage_collection(), lock.writing() as state:
        if window:
            store.append(state, window, changes)
            set_aside.add(SetAside.Kind.SERIES, source.take_unreadable())
        if state.cursor in (None, cursor):  # else another process has moved it
            state.cursor = max(min(Hour.objects.get(start=hour).read_until, target), cursor)


def _settle(source: Reader, hour: int, changes: Changes) -> None:
    was_settled = Hour.objects.filter(start=hour, is_settled=True).exists
    before = was_settled()
    window = fetch.receive(source, fetch.request(source, hour, hour + HOUR))
    with bulk.no_garbage_collection(), lock.writing() as state:
        if was_settled() == before:  # else a second scheduler got there first
            store.replace(state, window, changes, source.fingerprint)
            set_aside.add(SetAside.Kind.SERIES, source.take_unreadable())


def rehearse() -> list[tuple[Job, bool]]:
    """The jobs that a capture would find, each with whether it is new. Their figures are of the unread time alone."""
    matches: dict[tuple[str, str], Match] = defaultdict(Match)
    with fetch.reader() as source:
        target = Clock().now() - fetch.LAG
        start = min(max(lock.state().cursor or 0, _first_start(target)), target - SHORTEST_REHEARSAL)
        for hour in range(start // HOUR * HOUR, target, HOUR):
            window = fetch.receive(source, fetch.request(source, max(hour, start), min(hour + HOUR, target)))
            for one in window.measurements:
                matches[one.cluster, one.raw_id].label = one.cluster
                matches[one.cluster, one.raw_id].measurements.append(one)
    jobs = [summarize(raw_id, match, [], None, target) for (_, raw_id), match in sorted(matches.items()) if raw_id]
    recent = Job.objects.filter(raw_id__in={job.raw_id for job in jobs}, last_seen__gt=start - ID_REUSED_AFTER)
    known = set(recent.values_list("label", "raw_id"))
    return [(job, (job.label, job.raw_id) not in known) for job in jobs if job.gpu_seconds]
