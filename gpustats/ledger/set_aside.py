"""Keeps note of the records and series that are left out of the figures, so that none is dropped silently."""

import time
from collections.abc import Iterable, Mapping

from django.db.models import Count

from gpustats.ledger import bulk
from gpustats.ledger.models import SetAside
from gpustats.lib import times

MAX_TEXT_CHARACTERS = 300
KEEP_NOTE_DAYS = 90  # after it was last met: long enough to explain a quarter's bills


def add(kind: SetAside.Kind, reasons: Mapping[str, str]) -> None:
    """Notes each subject with its reason. A subject that is met again still counts once."""
    now = time.time()
    notes = {}  # by subject, since two may be the same once they are cut short
    for subject, reason in reasons.items():
        note = SetAside(kind=kind, subject=_storable(subject), reason=_storable(reason), first_seen=now, last_seen=now)
        notes[note.subject] = note
    SetAside.objects.bulk_create(
        notes.values(), update_conflicts=True, unique_fields=["kind", "subject"], update_fields=["reason", "last_seen"]
    )


def remove(kind: SetAside.Kind, subjects: Iterable[str]) -> None:
    """Drops the notes of subjects that have now been stored."""
    notes = SetAside.objects.filter(kind=kind)
    if not notes.exists():
        return
    for batch in bulk.batches(map(_storable, subjects)):
        notes.filter(subject__in=batch).delete()


def counts(since: float = 0) -> dict[SetAside.Kind, int]:
    """Counts the notes of each kind that were last met at or after a time."""
    notes = SetAside.objects.filter(last_seen__gte=since)
    count_by_kind = dict(notes.values_list("kind").annotate(Count("id")))
    return {kind: count_by_kind.get(kind, 0) for kind in SetAside.Kind}


def latest(per_kind: int) -> list[SetAside]:
    """Returns the notes of each kind that were met last."""
    notes: list[SetAside] = []
    for kind in SetAside.Kind:
        notes += SetAside.objects.filter(kind=kind).order_by("-last_seen", "subject")[:per_kind]
    return notes


def prune() -> None:
    """Drops the notes of subjects that have not been met for a long time."""
    SetAside.objects.filter(last_seen__lt=time.time() - KEEP_NOTE_DAYS * times.DAY).delete()


def _storable(text: str) -> str:
    """Returns text short and printable, since it may be the very thing that the database refused."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_TEXT_CHARACTERS])
