"""The lock that lets one process at a time write to the ledger, and that drops the rollups which a write outdates."""

import math
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import transaction

from gpustats.ledger import bulk, outdating
from gpustats.ledger.models import Change, State
from gpustats.ledger.outdating import Changed
from gpustats.lib.times import DAY

# The changes that have been noted since the lock was taken. Unset while it is not held.
_changes: ContextVar[list[Changed]] = ContextVar("changes")


@contextmanager
def writing() -> Iterator[State]:
    """Takes the lock for one transaction, so that a killed process blocks nobody.

    As it commits, it saves the state, and deletes the rolled-up days that the noted changes touch.
    That includes a day which is still being built, whose builder then throws its work away.
    """
    changes: list[Changed] = []
    token = _changes.set(changes)
    try:
        with transaction.atomic():
            state, _ = State.objects.select_for_update().get_or_create(pk=1)
            yield state
            outdating.forget_days(changes)
            _store_change(changes)
            state.save()
    finally:
        _changes.reset(token)


def note_change(times: Iterable[float]) -> None:
    """Tells the lock that any usage from these times on may have changed. Call it within `writing`."""
    note_spans((moment, math.inf) for moment in times)


def note_spans(spans: Iterable[tuple[float, float]]) -> None:
    """The same, for changes that each have a start and an end."""
    _changes.get().extend(Changed(start, end) for start, end in spans)


def note_job_changes(moments: Iterable[tuple[int | None, float]]) -> None:
    """The same, for changes that each touch one job from a moment on. A job is given by our id."""
    _changes.get().extend(Changed(moment, moment, job_id) for job_id, moment in moments)


def _store_change(changes: list[Changed]) -> None:
    if changes:
        day = int(min(change.start for change in changes) // DAY * DAY)
        bulk.write(Change._meta.db_table, ["day", "stamp"], [(day, secrets.token_hex(8))], key=["day"])


def changes_until(end: float) -> list[tuple[int, str]]:
    """Returns a value that stays the same for as long as no usage before `end` changes."""
    return list(Change.objects.filter(day__lte=end).order_by("day").values_list("day", "stamp"))


@contextmanager
def savepoint() -> Iterator[None]:
    """Undoes the writes of a block that fails, and the changes that it noted. Use it within `writing`."""
    changes = _changes.get()
    count_before = len(changes)
    try:
        with transaction.atomic():
            yield
    except Exception:
        del changes[count_before:]
        raise


def state() -> State:
    """Returns the state as last committed, without taking the lock."""
    return State.objects.filter(pk=1).first() or State()
