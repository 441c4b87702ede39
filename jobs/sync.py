"""Reads a source in bounded steps, and keeps each cluster's cursor."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice

from django.conf import settings
from django.db.models import Q

from jobs import store
from jobs.errors import NotOffered, SlurmError
from jobs.local import Local
from jobs.models import Cluster
from jobs.record import Record
from jobs.rest import Rest
from jobs.source import Queue, Source

HOUR, DAY = 3600, 86_400
OVERLAP = 600  # for clocks that differ, and records that reach slurmdbd late
RECORDS_A_STEP = 5000
SECOND_LOOKS = 24
Lock = Callable[[], AbstractContextManager[object]]


def configured() -> Source:
    if settings.SLURM_SOURCE == "sacct":
        return Local(settings.SLURM_CONF)
    if not settings.SLURM_SOURCE:
        raise SlurmError("No Slurm source is set; set SLURM_SERVER for slurmrestd, or GPUSTATS_SLURM_SOURCE=sacct.")
    return Rest(
        settings.SLURM_URL, settings.SLURM_API_VERSION, settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN,
        settings.SLURM_TOKEN_FILE, settings.SLURM_CA_FILE,
    )  # fmt: skip


def keep(records: Iterable[Record], lock: Lock, tally: store.Tally) -> None:
    """The lock is never held while a source is being read."""
    records = iter(records)
    while batch := list(islice(records, store.BATCH)):
        with lock():
            store.store(batch, tally)


@dataclass
class Sync:
    """One pass. What can be read is stored; the first fault is raised at the end."""

    source: Source
    clusters: list[str]  # none: whichever the source answers for
    lock: Lock
    tally: store.Tally = field(default_factory=store.Tally)
    queue: Queue | None = None
    is_controller_down: bool = False
    faults: list[SlurmError] = field(default_factory=list)
    named: set[str] = field(default_factory=set)

    def to_now(self) -> None:
        now = int(time.time())
        self._read_queue()
        heard = {self.queue.cluster} if self.queue else set()
        for cluster in self.clusters or [""]:
            try:
                heard |= self._advance(cluster, now)
            except SlurmError as error:
                self.faults.append(error)
        if heard and not self.is_controller_down:
            with self.lock():
                store.give_up(store.unheard(heard, now - OVERLAP))
        self._raise()

    def between(self, start: int, end: int) -> None:
        self._read_queue()
        for cluster in self.clusters or [""]:
            try:
                for _ in self._steps(cluster, start, min(end, int(time.time()))):
                    pass
            except NotOffered:
                self.faults.append(
                    NotOffered("Slurm offers no accounting; load past jobs with `gpustats import-jobs`.")
                )
            except SlurmError as error:
                self.faults.append(error)
        self._raise()

    def _raise(self) -> None:
        if self.faults:
            raise self.faults[0]

    def _read_queue(self) -> None:
        try:
            queue = self.source.queue()
        except NotOffered:
            pass  # accounting will do
        except SlurmError as error:
            self.faults.append(error)
            self.is_controller_down = True
        else:
            self.queue = queue
            self._keep([one for one in queue.records if not self.clusters or one.cluster in ("", *self.clusters)])

    def _advance(self, cluster: str, now: int) -> set[str]:
        """Returns the clusters that are now up to date."""
        rows = Cluster.objects.filter(Q(name=cluster) if cluster else Q()).exclude(synced_until=None)
        cursors = dict(rows.values_list("name", "synced_until"))
        cursor = max((until or 0 for until in cursors.values()), default=now - DAY)
        followed = {name for name, until in cursors.items() if until == cursor}

        def names() -> set[str]:
            return {cluster} if cluster else followed | self.named

        try:
            for reached in self._steps(cluster, min(cursor, now) - OVERLAP, now):
                self._move(names(), reached)
            if not self.is_controller_down:
                self._look_again(cluster, names(), now)
        except NotOffered:
            if self.queue is None or cluster not in ("", self.queue.cluster or cluster):
                raise
            self._move(names(), now)  # the controller is all there is
        return names()

    def _move(self, names: set[str], until: int) -> None:
        with self.lock():
            for name in names:
                Cluster.objects.update_or_create(name=name, defaults={"synced_until": until})

    def _steps(self, cluster: str, start: int, end: int) -> Iterator[int]:
        """Yields how far it has come. Steps lengthen while they hold few records."""
        step = HOUR
        while start < end:
            reached = min(start + step, end)
            count = self._read_history(cluster, start, reached + 1)
            yield reached
            start = reached
            step = min(step * 2, DAY) if count < RECORDS_A_STEP else max(step // 2, HOUR // 4)

    def _look_again(self, cluster: str, names: set[str], now: int) -> None:
        """A run may have ended before the range that was read: it came from a file, or slurmdbd heard of it late."""
        runs = store.unheard(names, now - OVERLAP).values_list("start", "submit")
        for hour in sorted({(start or submit) // HOUR * HOUR for start, submit in runs})[-SECOND_LOOKS:]:
            self._read_history(cluster, hour, hour + HOUR)

    def _read_history(self, cluster: str, start: int, end: int) -> int:
        records = self.source.history(start, end, cluster)
        for record in self._unconfirmed(records):
            record.seen_at = record.start or record.submit
        self._keep(records)
        return len(records)

    def _unconfirmed(self, records: list[Record]) -> list[Record]:
        """Accounting can show a job as running for ever after the controller has lost it."""
        unfinished = [one for one in records if one.end is None]
        if self.queue is None:
            return unfinished if self.is_controller_down else []
        names = self.named | {one.cluster for one in records}
        own = self.queue.cluster or (names.pop() if len(names) == 1 and len(self.clusters) < 2 else None)
        held = {one.job_id for one in self.queue.records}
        return [one for one in unfinished if one.cluster == own and one.job_id not in held]

    def _keep(self, records: list[Record]) -> None:
        self.named |= {one.cluster for one in records} - {""}
        self.named |= {self.queue.cluster} - {""} if self.queue else set()
        keep(records, self.lock, self.tally)
