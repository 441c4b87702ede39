"""The lock that lets one process at a time write to the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from gpustats.ledger.models import State


@contextmanager
def writing() -> Iterator[State]:
    """One writer at a time. The lock ends with the transaction, so a killed process blocks nobody."""
    with transaction.atomic():
        state, _ = State.objects.select_for_update().get_or_create(pk=1)
        yield state
        state.save()


def state() -> State:
    return State.objects.filter(pk=1).first() or State()
