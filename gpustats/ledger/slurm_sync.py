"""Stores Slurm's records under the ledger's lock, and joins them to the measurements."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings

from gpustats.errors import UserError
from gpustats.ledger import bulk, joining, tasks
from jobs import sync
from jobs.errors import SlurmError
from jobs.record import Record
from jobs.store import Tally


def on_schedule() -> Tally:
    with _joined() as tally, tasks.recorded("slurm"):
        sync.Sync(sync.configured(), settings.SLURM_CLUSTERS, bulk.writing, tally).to_now()
    return tally


def fetch_range(start: float, end: float) -> Tally:
    with _joined() as tally:
        sync.Sync(sync.configured(), settings.SLURM_CLUSTERS, bulk.writing, tally).between(int(start), int(end))
    return tally


def load(records: Iterable[Record]) -> Tally:
    with _joined() as tally:
        sync.keep(records, bulk.writing, tally)
    return tally


@contextmanager
def _joined() -> Iterator[Tally]:
    if not settings.HISTORY_ENABLED:
        raise UserError("Stored history is off; set NEXT_PUBLIC_ENABLE_JOB_METRICS_PLUGIN=true to keep it.")
    try:
        yield Tally()
    except SlurmError:
        joining.catch_up()  # what came before the fault is stored
        raise
    joining.catch_up()
