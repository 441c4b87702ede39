"""Capture: appends what lies past the cursor, a step at a time."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings

from gpustats.accounting.matching import ID_REUSED_AFTER, Match
from gpustats.accounting.measurements import HOUR
from gpustats.accounting.window import Window
from gpustats.ledger import bulk, lock, set_aside, task_status
from gpustats.ledger.ingest import fetch, progress, settling, shards, store
from gpustats.ledger.ingest.clock import Clock
from gpustats.ledger.linking.job_totals import summarize
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, Job, SetAside
from gpustats.telemetry.reader import Reader

SHORTEST_REHEARSAL_SECONDS = 300
SHORTEST_BUDGET_SECONDS = 10
SPARE_SECONDS = 10  # of the interval between scheduled captures, for the step that is under way


@dataclass(frozen=True)
class Outcome:
    """Numbers of jobs, under the names that the original's reply has."""

    captured: int  # new
    updated: int
    marked_complete: int


def capture(budget: float = math.inf, settles: bool = True) -> Outcome:
    """Brings the ledger up to date with Prometheus, and then settles the hours that have closed.

    It works in steps of an hour at most, each its own transaction. After `budget` seconds it leaves the rest.
    """
    deadline = time.monotonic() + budget
    changes = Changes()
    with task_status.recorded("capture"), fetch.reader() as reader:
        now = Clock().now()
        progress.take_back_future(now, changes)
        _move_cursor(reader, now - fetch.LAG, deadline, changes)
        if settles:
            settling.settle_closed_hours(reader, now, deadline, changes)
    return Outcome(
        captured=len(changes.created),
        updated=len(changes.updated - changes.created),
        marked_complete=len(changes.completed),
    )


def on_schedule() -> None:
    """Leaves settling to its own task. A capture that is asked for does both, as its site may run no scheduler."""
    capture(budget=max(settings.CAPTURE_INTERVAL - SPARE_SECONDS, SHORTEST_BUDGET_SECONDS), settles=False)


def _move_cursor(reader: Reader, target: int, deadline: float, changes: Changes) -> None:
    while True:
        cursor = lock.state().cursor or _first_cursor(target)
        if cursor >= target:
            return
        _step(reader, cursor, target, changes)
        if time.monotonic() > deadline:
            return


def _first_cursor(target: int) -> int:
    """Returns where the first capture starts: at the beginning of the hour before."""
    return (target - HOUR) // HOUR * HOUR


def _step(reader: Reader, cursor: int, target: int, changes: Changes) -> None:
    """Reads the rest of the cursor's hour, up to `target`, and moves the cursor past it."""
    hour = store.hour_row(cursor // HOUR * HOUR)
    windows = []
    if fetch.is_closed(hour.start, target + fetch.LAG):
        if reader.fingerprint not in hour.sources:
            settling.settle(reader, hour.start, changes)
    elif hour.read_until < min(hour.start + HOUR, target):
        windows = _read_windows(reader, hour, target)

    with bulk.no_garbage_collection(), lock.writing() as state:
        for window in windows:
            if not store.append(state, window, changes):
                break
        set_aside.add(SetAside.Kind.SERIES, reader.take_unreadable())
        if state.cursor in (None, cursor):  # else another process has moved it
            hour.refresh_from_db()
            reached = min(hour.read_until, target)
            state.cursor = max(reached, cursor)


def _read_windows(reader: Reader, hour: Hour, target: int) -> list[Window]:
    """Reads what is left of an hour. The usual minute is read at once, even if it ends in the next hour."""
    start = hour.read_until
    margin = fetch.HOUR_MARGIN_SECONDS
    end = target if target - start < margin else min(hour.start + HOUR, target)
    if end - start < margin:  # which would be most of its samples
        margin = fetch.margin_for(lock.state().longest_interval)
    return shards.request(reader, start, end, margin)()


def rehearse() -> list[tuple[Job, bool]]:
    """Returns the jobs that a capture would find, each with whether it is new, and stores nothing.

    Their figures are of the unread time alone.
    """
    with fetch.reader() as reader:
        target = Clock().now() - fetch.LAG
        unread_from = max(lock.state().cursor or 0, _first_cursor(target))
        start = min(unread_from, target - SHORTEST_REHEARSAL_SECONDS)
        jobs = _measure_jobs(reader, start, target)
    raw_ids = {job.raw_id for job in jobs}
    stored = Job.objects.filter(raw_id__in=raw_ids, last_seen__gt=start - ID_REUSED_AFTER)
    known = set(stored.values_list("label", "raw_id"))
    return [(job, (job.label, job.raw_id) not in known) for job in jobs]


def _measure_jobs(reader: Reader, start: int, end: int) -> list[Job]:
    """Returns unsaved jobs, from the samples of a range alone."""
    measurements_by_job = defaultdict(list)
    for since, until in fetch.cut_at_hours(start, end):
        (window,) = shards.request(reader, since, until)()
        for measurement in window.measurements:
            if measurement.raw_id:
                measurements_by_job[measurement.cluster, measurement.raw_id].append(measurement)
    jobs = []
    for label, raw_id in sorted(measurements_by_job):
        match = Match(label, measurements=measurements_by_job[label, raw_id])
        job = summarize(raw_id, match, holds=[], last_run=None, horizon=end)
        if job.gpu_seconds:
            jobs.append(job)
    return jobs
