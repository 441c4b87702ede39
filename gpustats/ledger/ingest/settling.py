"""Settling: reads each closed hour once more, whole, for the samples that came late."""

import time
from time import sleep

from django.conf import settings

from gpustats.accounting.measurements import HOUR
from gpustats.ledger import bulk, lock, set_aside, task_status
from gpustats.ledger.ingest import fetch, shards, store
from gpustats.ledger.ingest.clock import Clock
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import Hour, SetAside, Task
from gpustats.telemetry.reader import Reader

TASK_NAME = "settle"
CLAIM_NAME = "settle under way"
CLAIM_SECONDS = 300  # for which a process that was killed keeps others from settling
POLL_SECONDS = 0.2


def on_schedule() -> None:
    """Settles the oldest hour that is due. It reads, and then stores, in the pauses between captures."""
    if task_status.claim(CLAIM_NAME, CLAIM_SECONDS):
        return  # runs that overlap would take all of a worker's processes
    try:
        with task_status.recorded(TASK_NAME):
            if _due_hours(int(time.time())):
                _settle_oldest()
    finally:
        task_status.release(CLAIM_NAME)


def _settle_oldest() -> None:
    with fetch.reader() as reader:
        for hour in _due_hours(Clock().now())[:1]:
            settle(reader, hour, Changes(), yields_to_capture=True)


def settle_closed_hours(reader: Reader, now: int, deadline: float, changes: Changes) -> None:
    """Settles the oldest even if the deadline has passed, so that a slow site does not fall behind for good."""
    for hour in _due_hours(now):
        settle(reader, hour, changes)
        if time.monotonic() > deadline:
            return


def _due_hours(now: int) -> list[int]:
    closed = Hour.objects.filter(is_settled=False, start__lte=now - HOUR - fetch.SETTLE_AFTER_SECONDS)
    return list(closed.order_by("start").values_list("start", flat=True))


def settle(reader: Reader, hour: int, changes: Changes, yields_to_capture: bool = False) -> None:
    """Reads a closed hour whole, with any samples that came late, in place of what was appended to it."""
    was_settled = _is_settled(hour)
    if yields_to_capture:
        _wait_for_pause()
    (window,) = shards.request(reader, hour, hour + HOUR)()
    if yields_to_capture:
        _wait_for_pause()
    with bulk.no_garbage_collection(), lock.writing() as state:
        if _is_settled(hour) == was_settled:  # else another process got there first
            store.replace(state, window, changes, reader.fingerprint)
            set_aside.add(SetAside.Kind.SERIES, reader.take_unreadable())


def _is_settled(hour: int) -> bool:
    return Hour.objects.filter(start=hour, is_settled=True).exists()


def _wait_for_pause() -> None:
    """Waits until a capture has ended and the next is far off, or for one interval if none does."""
    give_up_at = time.monotonic() + min(settings.CAPTURE_INTERVAL, CLAIM_SECONDS / 4)
    while not _is_pause() and time.monotonic() < give_up_at:
        sleep(POLL_SECONDS)


def _is_pause() -> bool:
    last_capture = Task.objects.filter(name="capture").first()  # a run is recorded as it ends
    return last_capture is None or time.time() < last_capture.started_at + settings.CAPTURE_INTERVAL / 2
