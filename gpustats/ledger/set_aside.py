"""Keeps note of the records and series that are left out of the figures, so that none is dropped silently."""

import time
from collections.abc import Iterable, Mapping

from gpustats.ledger import bulk
from gpustats.ledger.models import SetAside

MAX_TEXT_CHARACTERS = 300


def add(kind: SetAside.Kind, reasons: Mapping[str, str]) -> None:
    """Notes each subject with its reason. A subject that is met again still counts once."""
    now = time.time()
    storable = {_storable(subject): _storable(reason) for subject, reason in reasons.items()}
    rows = [
        SetAside(kind=kind, subject=subject, reason=reason, first_seen=now, last_seen=now)
        for subject, reason in storable.items()
    ]
    SetAside.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["kind", "subject"], update_fields=["reason", "last_seen"]
    )


def remove(kind: SetAside.Kind, subjects: Iterable[str]) -> None:
    """Drops the notes of subjects that have now been stored."""
    notes = SetAside.objects.filter(kind=kind)
    if not notes.exists():
        return
    for batch in bulk.batches(map(_storable, subjects)):
        notes.filter(subject__in=batch).delete()


def _storable(text: str) -> str:
    """Short and printable, since the text may be the very thing that the database refused."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_TEXT_CHARACTERS])
