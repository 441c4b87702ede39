"""Keeps records as `Run` rows. The caller holds the write lock."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import DataError, IntegrityError, OperationalError, connection, transaction
from django.db.models import F, QuerySet

from jobs import details, events, gres, merging, pseudonyms, still_waiting
from jobs.models import Cluster, Run
from jobs.record import LOST, Record

BATCH_RECORDS = 2000
FIELDS = [column.name for column in fields(Record)]
_field_values = attrgetter(*FIELDS)
UNLINKED_FIELDS = {"seen_at", "is_accounted", "utc_offset", *details.FIELDS}
_linked_values = attrgetter(*(name for name in FIELDS if name not in UNLINKED_FIELDS))
LIMIT_EXCEEDED_SQLSTATE = "54"  # the class of SQLSTATE for such faults as a value too long for its index
Marks = tuple[int | None, ...]  # by `is_accounted`; see `still_waiting`
NO_MARKS: Marks = (None, None)
NewsByPlace = dict[tuple[str, int], events.News]  # by raw id, and position among its runs


class _StoredRun(NamedTuple):
    id: int
    change: int  # a Run.Change that linking has yet to see
    marks: Marks
    record: Record


@dataclass
class Tally:
    """What became of the records of one sync or import."""

    read: int = 0
    new: int = 0
    changed: int = 0
    clusters: set[str] = field(default_factory=set)  # that the stored records name
    set_aside: dict[str, str] = field(default_factory=dict)  # the reason, by subject
    set_aside_before: set[str] = field(default_factory=set)  # subjects, given by the caller
    recovered: set[str] = field(default_factory=set)  # those of them whose record has now been stored

    def __str__(self) -> str:
        text = f"read {self.read} records; {self.new} new runs, {self.changed} changed"
        if not self.set_aside:
            return text
        first, reason = next(iter(self.set_aside.items()))
        return f"{text}; {len(self.set_aside)} set aside (first {first}: {reason.rstrip('.')})"


def subject(job_id: str, cluster: str) -> str:
    """Returns what a job is called among the things that are set aside."""
    return f"job {job_id} on {cluster[:100]}" if cluster else f"job {job_id}"


def store(records: Sequence[Record], tally: Tally) -> None:
    """Stores one batch, of up to BATCH_RECORDS. A record that the database refuses is set aside."""
    try:
        with transaction.atomic():
            _store_all(records, tally)
    except (DataError, IntegrityError, OperationalError, OverflowError, ValueError) as error:
        if not is_fault_of_record(error):
            raise
        if len(records) > 1:
            middle = len(records) // 2
            store(records[:middle], tally)
            store(records[middle:], tally)
            return
        cause = str(error).partition("\n")[0]
        tally.set_aside[subject(records[0].job_id, records[0].cluster)] = f"the database refused it ({cause})"


def is_fault_of_record(error: Exception) -> bool:
    """Whether the record is to blame. A database that is down, locked or full must fail the whole sync."""
    if not isinstance(error, OperationalError):
        return True
    sqlstate = getattr(error.__cause__, "sqlstate", None) or ""
    return sqlstate.startswith(LIMIT_EXCEEDED_SQLSTATE)


def _store_all(records: Sequence[Record], tally: Tally) -> None:
    marks = list(map(still_waiting.mark_of, records))
    news = still_waiting.keep_up(records, marks) if any(marks) else range(len(records))
    if news:
        _merge_and_write([records[position] for position in news], [marks[position] for position in news], tally)
    tally.read += len(records)
    tally.clusters |= {record.cluster for record in records if record.cluster}
    if tally.set_aside_before:
        tally.recovered |= tally.set_aside_before & {subject(record.job_id, record.cluster) for record in records}


def _merge_and_write(records: Sequence[Record], marks: Sequence[int | None], tally: Tally) -> None:
    stored = _stored_runs({record.job_id for record in records})
    records = pseudonyms.with_pseudonyms(records, (old.record for old in chain.from_iterable(stored.values())))
    news: NewsByPlace = defaultdict(events.News)
    merged = _merged_runs(stored, records, news)
    waiting = [(record, mark) for record, mark in zip(records, marks, strict=True) if mark]
    mark_by_word = {(record.job_id, record.submit, record.is_accounted): mark for record, mark in waiting}

    updates = []
    inserts = []
    changed = 0
    for job_id, runs in merged.items():
        stored_runs = stored[job_id]
        for old, run in zip(stored_runs, runs, strict=False):
            change = _change(old.record, run)
            new_marks = _marks(run, mark_by_word, NO_MARKS if change == Run.Change.CHANGED else old.marks)
            if run == old.record and new_marks == old.marks:
                continue
            if change == Run.Change.CHANGED:
                changed += 1
            updates.append(
                (*_row(run, old.change if run == old.record else max(old.change, change), new_marks), old.id)
            )
        for run in runs[len(stored_runs) :]:
            inserts.append(_row(run, Run.Change.CHANGED, _marks(run, mark_by_word, NO_MARKS)))
    _write(updates, inserts)
    _save_events(news, merged)

    clusters = {run.cluster for run in chain.from_iterable(merged.values()) if run.cluster}
    Cluster.objects.bulk_create([Cluster(name=name) for name in clusters], ignore_conflicts=True)
    tally.new += len(inserts)
    tally.changed += changed


def _marks(run: Record, mark_by_word: dict[tuple[str, int, bool], int], old_marks: Marks) -> Marks:
    """Returns a run's marks. An anonymized person's gets none, since a guess of their name could be tried on it."""
    if run.start is not None or run.end is not None or pseudonyms.is_pseudonym(run.user):
        return NO_MARKS
    return tuple(mark_by_word.get((run.job_id, run.submit, bool(source)), old) for source, old in enumerate(old_marks))


def _stored_runs(job_ids: set[str]) -> dict[str, list[_StoredRun]]:
    """Returns the stored runs of each raw id."""
    stored: dict[str, list[_StoredRun]] = {job_id: [] for job_id in job_ids}
    rows = Run.objects.filter(job_id__in=job_ids).order_by("id")
    columns = ["id", "change", *still_waiting.MARK_COLUMNS, *FIELDS]
    for run_id, change, controller_mark, accounting_mark, *field_values in rows.values_list(*columns):
        record = Record(*field_values)
        stored[record.job_id].append(_StoredRun(run_id, change, (controller_mark, accounting_mark), record))
    return stored


def _merged_runs(
    stored: dict[str, list[_StoredRun]], records: Sequence[Record], news: NewsByPlace
) -> dict[str, list[Record]]:
    """Returns each raw id's runs with the records merged in. Stored runs keep their positions, and new ones follow."""
    merged: dict[str, list[Record]] = {}
    for record in records:
        details.date_reason(record)
        if record.job_id not in merged:
            merged[record.job_id] = [old.record for old in stored[record.job_id]]
        runs = merged[record.job_id]
        position = merging.find(runs, record)
        if position is None:
            events.note(news[record.job_id, len(runs)], record, None)
            runs.append(record)
        else:
            events.note(news[record.job_id, position], record, runs[position])
            runs[position] = merging.merge(runs[position], record)
    for runs in merged.values():
        if len(runs) > 1:
            merging.tidy(runs)
        pseudonyms.blank_personal_fields(runs)
    return merged


def _save_events(news_by_place: NewsByPlace, merged: dict[str, list[Record]]) -> None:
    """Stores the news of the runs, which have been written. Why jobs without GPUs wait is not kept."""
    news_by_identity = {}
    for (job_id, position), news in news_by_place.items():
        run = merged[job_id][position]
        if news.switches or (news.sightings and (_has_gpus(run.req_tres, "") or _run_has_gpus(run))):
            news_by_identity[job_id, run.cluster, run.submit] = news
    if not news_by_identity:
        return
    rows = Run.objects.filter(job_id__in={job_id for job_id, _, _ in news_by_identity})
    ids = {row[1:]: row[0] for row in rows.values_list("id", "job_id", "cluster", "submit")}
    events.save({ids[identity]: news for identity, news in news_by_identity.items()})


def unheard(clusters: Collection[str], since: int) -> QuerySet[Run]:
    """Returns the unfinished runs of which Slurm has said nothing since then."""
    return Run.objects.filter(end=None, cluster__in=[*clusters, ""], seen_at__lt=since)


def give_up(runs: QuerySet[Run]) -> int:
    """Ends runs at Slurm's last word of them. Any later word corrects that."""
    return runs.update(state=LOST, end=F("seen_at"), change=Run.Change.CHANGED)


def _change(old: Record, run: Record) -> int:
    """Returns how much the difference matters to linking, as a Run.Change."""
    if _linked_values(run) != _linked_values(old):
        return Run.Change.CHANGED
    return Run.Change.STILL_THERE if run.seen_at != old.seen_at else Run.Change.NONE


@lru_cache(maxsize=4096)
def _has_gpus(tres: str, detail: str) -> bool:
    return bool(gres.gpus(tres, detail))


def _run_has_gpus(run: Record) -> bool:
    return _has_gpus(run.alloc_tres, run.gres_detail) if run.start else _has_gpus(run.req_tres, "")


def _row(run: Record, change: int, marks: Marks) -> tuple[Any, ...]:
    return (*_field_values(run), _run_has_gpus(run), int(change), *marks)


def _write(updates: list[tuple[Any, ...]], inserts: list[tuple[Any, ...]]) -> None:
    """Writes the rows in SQL, as the ORM's bulk writes take several times as long."""
    table = Run._meta.db_table
    columns = [connection.ops.quote_name(name) for name in (*FIELDS, "has_gpus", "change", *still_waiting.MARK_COLUMNS)]
    assignments = ", ".join(f"{column} = %s" for column in columns)
    placeholders = ", ".join("%s" for _ in columns)
    with connection.cursor() as cursor:
        cursor.executemany(f"UPDATE {table} SET {assignments} WHERE id = %s", updates)
        cursor.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders})", inserts)
