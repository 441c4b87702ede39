"""The lock that lets one process at a time write to the ledger, and that drops the rollups which a write outdates."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import transaction

from gpustats.ledger import bulk
from gpustats.ledger.models import Change, Day, State
from gpustats.lib.times import DAY

# What `note_change` has been told since the lock was taken. Unset while it is not held.
_changed_times: ContextVar[list[float]] = ContextVar("changed_times")


@contextmanager
def writing() -> Iterator[State]:
    """Takes the lock for one transaction, so that a killed process blocks nobody.

    As it commits, it saves the state, and deletes the rolled-up days from the earliest change on.
    That includes a day which is still being built, whose builder then throws its work away.
    """
    changed_times: list[float] = []
    token = _changed_times.set(changed_times)
    try:
        with transaction.atomic():
            state, _ = State.objects.select_for_update().get_or_create(pk=1)
            yield state
            Day.forget(changed_times)
            _store_change(changed_times)
            state.save()
    finally:
        _changed_times.reset(token)


def note_change(times: Iterable[float]) -> None:
    """Tells the lock that usage has changed at these times. Call it within `writing`."""
    changed_times = _changed_times.get()
    earliest = min(times, default=None)
    if earliest is not None:
        changed_times.append(earliest)


def _store_change(changed_times: list[float]) -> None:
    if changed_times:
        day = int(min(changed_times) // DAY * DAY)
        bulk.write(Change._meta.db_table, ["day", "stamp"], [(day, secrets.token_hex(8))], key=["day"])


def changes_until(end: float) -> list[tuple[int, str]]:
    """Returns a value that stays the same for as long as no usage before `end` changes."""
    return list(Change.objects.filter(day__lte=end).order_by("day").values_list("day", "stamp"))


@contextmanager
def savepoint() -> Iterator[None]:
    """Undoes the writes of a block that fails, and the changes that it noted. Use it within `writing`."""
    changed_times = _changed_times.get()
    count_before = len(changed_times)
    try:
        with transaction.atomic():
            yield
    except Exception:
        del changed_times[count_before:]
        raise


def state() -> State:
    """Returns the state as last committed, without taking the lock."""
    return State.objects.filter(pk=1).first() or State()
