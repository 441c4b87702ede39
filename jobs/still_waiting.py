"""Spares the merging of jobs that wait just as they did at the last sync, which on a busy cluster is most of them.

A waiting run keeps a mark of what the controller last said of it, and one of what accounting did.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter

import orjson
from django.db.models import F, Value
from django.db.models.functions import Greatest

from jobs.models import Run
from jobs.record import Record

MARK_COLUMNS = ("controller_mark", "accounting_mark")  # by `is_accounted`
# Rewriting every row each minute would cost as much as all the rest. A run is given up only after 600 s unheard.
NOTED_EVERY_SECONDS = 180
_said = attrgetter(*(field.name for field in fields(Record) if field.name not in ("seen_at", "reason_at")))


def mark_of(record: Record) -> int | None:
    """Returns a hash of all that a record says but for when, or None unless its job waits."""
    if record.start is not None or record.end is not None:
        return None
    digest = hashlib.blake2b(orjson.dumps(_said(record)), digest_size=7).digest()
    return int.from_bytes(digest)


def keep_up(records: Sequence[Record], marks: Sequence[int | None]) -> list[int]:
    """Notes now and then that the unchanged jobs are still there, and returns the positions of all other records."""
    waiting_ids = {record.job_id for record, mark in zip(records, marks, strict=True) if mark is not None}
    waiting = Run.objects.filter(job_id__in=waiting_ids, start=None, end=None, change__gte=Run.Change.NONE)
    run_by_mark = {}
    for run_id, seen_at, *stored_marks in waiting.values_list("id", "seen_at", *MARK_COLUMNS):
        run_by_mark.update(dict.fromkeys(stored_marks, (run_id, seen_at)))
    run_by_mark.pop(None, None)

    others = []
    ids_by_word = defaultdict(list)
    for position, (record, mark) in enumerate(zip(records, marks, strict=True)):
        run_id, seen_at = run_by_mark.get(mark, (None, 0))
        if run_id is None or record.seen_at < seen_at:
            others.append(position)
        elif record.seen_at >= seen_at + NOTED_EVERY_SECONDS:
            has_reason = not record.is_accounted and bool(record.reason or record.expected_start)
            ids_by_word[record.seen_at, has_reason].append(run_id)

    for (seen_at, has_reason), run_ids in ids_by_word.items():
        Run.objects.filter(id__in=run_ids).update(
            seen_at=seen_at,
            reason_at=seen_at if has_reason else F("reason_at"),
            change=Greatest("change", Value(int(Run.Change.STILL_THERE))),
        )
    return others
