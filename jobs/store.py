"""Keeps records as `Run` rows. The caller holds the write lock."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from django.db import DataError, IntegrityError, OperationalError, connection, transaction
from django.db.models import F, QuerySet

from jobs import gres, merging
from jobs.models import Cluster, Run
from jobs.record import LOST, Record

BATCH = 2000
FIELDS = [column.name for column in fields(Record)]
_values = attrgetter(*FIELDS)
LIMIT_EXCEEDED = "54"  # the class of SQLSTATE for such faults as a value too long for its index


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
    """What a job is called among the things that are set aside."""
    return f"job {job_id} on {cluster[:100]}" if cluster else f"job {job_id}"


def store(records: Sequence[Record], tally: Tally) -> None:
    """Stores one batch, of up to BATCH records. A record that the database refuses is set aside."""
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
    """A database that is down, locked or full would refuse any record, and must fail the whole sync."""
    if not isinstance(error, OperationalError):
        return True
    sqlstate = getattr(error.__cause__, "sqlstate", None) or ""
    return sqlstate.startswith(LIMIT_EXCEEDED)


def _store_all(records: Sequence[Record], tally: Tally) -> None:
    stored: dict[str, list[tuple[int, int, Record]]] = defaultdict(list)
    ids = {record.job_id for record in records}
    for key, change, *row in Run.objects.filter(job_id__in=ids).order_by("id").values_list("id", "change", *FIELDS):
        record = Record(*row)
        stored[record.job_id].append((key, change, record))
    known = {job_id: [run for _, _, run in stored[job_id]] for job_id in ids}
    for record in records:
        runs = known[record.job_id]
        if (at := merging.find(runs, record)) is None:
            runs.append(record)
        else:
            runs[at] = merging.merge(runs[at], record)
    updates, inserts = [], []
    changed = 0
    for job_id in dict.fromkeys(record.job_id for record in records):
        runs = known[job_id]
        if len(runs) > 1:
            merging.tidy(runs)
        inserts += [_row(run, Run.Change.CHANGED) for run in runs[len(stored[job_id]) :]]
        for (key, change, old), run in zip(stored[job_id], runs, strict=False):
            if run != old:
                news = _news(old, run)
                changed += news == Run.Change.CHANGED
                updates.append((*_row(run, max(change, news)), key))
    _write(updates, inserts)
    names = {run.cluster for runs in known.values() for run in runs} - {""}
    Cluster.objects.bulk_create([Cluster(name=name) for name in names], ignore_conflicts=True)
    tally.read += len(records)
    tally.new += len(inserts)
    tally.changed += changed
    tally.clusters |= {record.cluster for record in records} - {""}
    if tally.set_aside_before:
        tally.recovered |= tally.set_aside_before & {subject(record.job_id, record.cluster) for record in records}


def unheard(clusters: Collection[str], since: int) -> QuerySet[Run]:
    """Unfinished runs of which Slurm has said nothing since then."""
    return Run.objects.filter(end=None, cluster__in=[*clusters, ""], seen_at__lt=since)


def give_up(runs: QuerySet[Run]) -> int:
    """Ends runs at Slurm's last word of them. Any later word corrects that."""
    return runs.update(state=LOST, end=F("seen_at"), change=Run.Change.CHANGED)


def _news(old: Record, run: Record) -> int:
    if replace(run, seen_at=old.seen_at, is_accounted=old.is_accounted, utc_offset=old.utc_offset) != old:
        return Run.Change.CHANGED
    return Run.Change.STILL_THERE if run.seen_at != old.seen_at else Run.Change.NONE


@lru_cache(maxsize=4096)
def _has_gpus(tres: str, detail: str) -> bool:
    return bool(gres.gpus(tres, detail))


def _row(run: Record, change: int) -> tuple[Any, ...]:
    has_gpus = _has_gpus(run.alloc_tres, run.gres_detail) if run.start else _has_gpus(run.req_tres, "")
    return (*_values(run), has_gpus, int(change))


def _write(updates: list[tuple[Any, ...]], inserts: list[tuple[Any, ...]]) -> None:
    """In SQL, as the ORM's bulk writes take several times as long."""
    columns, table = [connection.ops.quote_name(name) for name in (*FIELDS, "has_gpus", "change")], Run._meta.db_table
    with connection.cursor() as cursor:
        cursor.executemany(f"UPDATE {table} SET {' = %s, '.join(columns)} = %s WHERE id = %s", updates)
        cursor.executemany(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})", inserts
        )
