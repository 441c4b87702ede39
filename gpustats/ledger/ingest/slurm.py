"""Stores Slurm's records under the ledger's lock, and links them to the measurements."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from django.conf import settings
from django.db.models import Max

from gpustats.ledger import bulk, lock, set_aside, task_status
from gpustats.ledger.health import judging
from gpustats.ledger.ingest import slurm_nodes
from gpustats.ledger.ingest.history import require_history
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.models import CapacityDay, SetAside, Task
from jobs import sync
from jobs.errors import SlurmError
from jobs.models import Cluster, Run
from jobs.record import Record
from jobs.store import BATCH_RECORDS, Tally

TASK_NAME = "slurm"
BACKFILLED_UNTIL = "slurm_backfilled_until"  # a key of `State.basis`


def on_schedule() -> Tally:
    """Stores what Slurm has to say since the last sync."""
    require_history()
    with task_status.recorded(TASK_NAME), _linked() as tally:
        one_pass = _sync(tally, news_from=_earliest_cursor())
        try:
            with bulk.no_garbage_collection():
                one_pass.to_now()
        finally:
            if not one_pass.doubts.is_controller_down:
                slurm_nodes.read(one_pass.source, one_pass.controller_cluster)
    return tally


def fetch_range(start: float, end: float) -> Tally:
    """Stores Slurm's records of a past range."""
    require_history()
    until = int(min(end, time.time()))
    with _linked() as tally:
        _sync(tally, news_from=0).between(int(start), int(end))
    with lock.writing() as state:
        state.basis[BACKFILLED_UNTIL] = max(state.basis.get(BACKFILLED_UNTIL, 0), until)
    return tally


def load(records: Iterable[Record]) -> Tally:
    """Stores records that were read from a file."""
    require_history()
    with _linked() as tally:
        for batch in bulk.batches(records, BATCH_RECORDS):
            news_from = min(record.submit for record in batch)
            with bulk.no_garbage_collection():
                sync.keep(batch, partial(_writing, news_from), tally)
    judging.judge()  # for nodes on which jobs keep failing
    return tally


def read_until() -> int | None:
    """Returns how far Slurm's records are in the figures, on the cluster that is furthest behind."""
    cursors = {cluster.name: cluster.synced_until for cluster in Cluster.objects.all() if cluster.synced_until}
    has_all_cursors = bool(cursors) and cursors.keys() >= set(settings.SLURM_CLUSTERS)
    failed_sync = Task.objects.filter(name=TASK_NAME).exclude(error="")
    if not has_all_cursors and failed_sync.exists():
        return None  # the sync has never got through for some cluster
    if cursors:
        return min(cursors.values())
    # Files and backfills move no cursor.
    linked_runs = Run.objects.filter(change=Run.Change.NONE)
    last_seen_at: int | None = linked_runs.aggregate(last=Max("seen_at"))["last"]
    return last_seen_at


def source_read_until() -> int | None:
    """Returns how far the configured source has been read, on the cluster that is furthest behind. No file counts."""
    cursors = dict(Cluster.objects.exclude(synced_until=None).values_list("name", "synced_until"))
    backfilled_until = lock.state().basis.get(BACKFILLED_UNTIL, 0)
    reach = [cursors.get(name) or backfilled_until for name in settings.SLURM_CLUSTERS or cursors]
    return min(reach, default=backfilled_until) or None


def _earliest_cursor() -> int:
    """Returns the time up to which the clusters that are followed now have been read."""
    if settings.SLURM_CLUSTERS:
        return source_read_until() or 0
    return Cluster.objects.aggregate(latest=Max("synced_until"))["latest"] or 0


def _sync(tally: Tally, news_from: int) -> sync.Sync:
    writing = partial(_writing, news_from)
    return sync.Sync(sync.configured(), settings.SLURM_CLUSTERS, writing, tally, link=partial(_link, tally))


@contextmanager
def _writing(news_from: int) -> Iterator[None]:
    """Takes the lock, for records that may tell of waits from some time on."""
    with lock.writing():
        yield
        CapacityDay.forget([news_from])


@contextmanager
def _linked() -> Iterator[Tally]:
    """Links what the work inside has stored."""
    notes = SetAside.objects.filter(kind=SetAside.Kind.RECORD)
    tally = Tally(set_aside_before=set(notes.values_list("subject", flat=True)))
    try:
        yield tally
    except SlurmError:
        _link(tally)  # what came before the fault is stored
        raise
    _link(tally)


def _link(tally: Tally) -> None:
    """Puts each record that was read into the figures, or notes it as set aside."""
    # A job stays noted while any of its records is set aside.
    set_aside.remove(SetAside.Kind.RECORD, tally.recovered - tally.set_aside.keys())
    tally.recovered.clear()
    set_aside.add(SetAside.Kind.RECORD, tally.set_aside)
    changed_runs.catch_up()
