"""Reads a source in bounded steps, and keeps each cluster's cursor."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice

from django.conf import settings
from django.db.models import Q

from jobs import clock, store
from jobs.errors import NotOffered, SlurmError, TooWide
from jobs.local import Local
from jobs.models import Cluster
from jobs.record import Record, Report
from jobs.rest import Rest
from jobs.source import Queue, Source
from jobs.unconfirmed import Doubts

HOUR, DAY = 3600, 86_400
OVERLAP = 600  # for clocks that differ, and records that reach slurmdbd late
RECORDS_A_STEP = 5000
SHORTEST_STEP_SECONDS = 30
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
    link: Callable[[], None] = lambda: None  # puts what is stored into the figures, before a cursor passes it
    queue: Queue | None = None
    doubts: Doubts = field(default_factory=Doubts)
    faults: list[SlurmError] = field(default_factory=list)
    longest_step: int = DAY  # that slurmdbd has not turned down

    def to_now(self) -> None:
        with self.lock():
            now = int(time.time())
            clock.take_back_future(now)
        self._read_queue()
        heard = {self.queue.cluster} if self.queue else set()
        for cluster in self.clusters or [""]:
            try:
                heard |= self._advance(cluster, now)
            except SlurmError as error:
                self.faults.append(error)
        if heard and not self.doubts.is_controller_down:
            with self.lock():
                store.give_up(store.unheard(heard, now - OVERLAP))
        self._raise()

    def between(self, start: int, end: int) -> None:
        self._read_queue()
        for cluster in self.clusters or [""]:
            try:
                self._read_range(cluster, start, min(end, int(time.time())))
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
        report = Report()
        try:
            self.queue = self.source.queue(report)
        except NotOffered:
            return  # accounting will do
        except SlurmError as error:
            self.faults.append(error)
            self.doubts.is_controller_down = True
            return
        self.doubts.hear_controller(self.queue, report)
        wanted = [record for record in self.queue.records if self._is_followed(record.cluster)]
        self._keep(wanted, report, self.queue.cluster)

    def _is_followed(self, cluster: str) -> bool:
        return not self.clusters or cluster in ("", *self.clusters)

    @property
    def named(self) -> set[str]:
        """The clusters that Slurm has named in this pass."""
        own = {self.queue.cluster} if self.queue else set()
        return (self.tally.clusters | own) - {""}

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
            if not self.doubts.is_controller_down:
                self._look_again(cluster, names(), now)
        except NotOffered:
            if self.queue is None or cluster not in ("", self.queue.cluster or cluster):
                raise
            self._move(names(), now)  # the controller is all there is
        return names()

    def _move(self, names: set[str], until: int) -> None:
        if self.doubts.is_controller_down:
            return  # the running jobs' time is not in the figures, and slurmdbd has yet to hear of others
        self.link()
        with self.lock():
            for name in names:
                Cluster.objects.update_or_create(name=name, defaults={"synced_until": until})

    def _steps(self, cluster: str, start: int, end: int) -> Iterator[int]:
        """Yields how far it has come. Steps lengthen while they hold few records, as far as slurmdbd allows."""
        step = HOUR
        while start < end:
            step = min(step, self.longest_step)
            reached = min(start + step, end)
            try:
                count = self._read_history(cluster, start, reached + 1)
            except TooWide:
                self.longest_step = (reached - start) // 2
                if self.longest_step < SHORTEST_STEP_SECONDS:
                    self.longest_step = DAY  # for the next cluster
                    raise
                continue
            yield reached
            start = reached
            step = step * 2 if count < RECORDS_A_STEP else max(step // 2, HOUR // 4)

    def _look_again(self, cluster: str, names: set[str], now: int) -> None:
        """A run may have ended before the range that was read: it came from a file, or slurmdbd heard of it late."""
        runs = store.unheard(names, now - OVERLAP).values_list("start", "submit")
        for hour in sorted({(start or submit) // HOUR * HOUR for start, submit in runs})[-SECOND_LOOKS:]:
            self._read_range(cluster, hour, hour + HOUR)

    def _read_range(self, cluster: str, start: int, end: int) -> None:
        for _ in self._steps(cluster, start, end):
            pass

    def _read_history(self, cluster: str, start: int, end: int) -> int:
        report = Report()
        records = self.source.history(start, end, cluster, report)
        self.tally.set_aside |= self.doubts.limit(records, self._own_cluster(records))
        self._keep(records, report, cluster)
        return len(records)

    def _own_cluster(self, records: list[Record]) -> str | None:
        """The cluster of the controller that answered. Old versions name none when their queue is empty."""
        if self.queue is None:
            return None
        if self.queue.cluster:
            return self.queue.cluster
        names = self.named | {record.cluster for record in records}
        return names.pop() if len(names) == 1 and len(self.clusters) < 2 else None

    def _keep(self, records: list[Record], report: Report, cluster: str) -> None:
        """Stores what could be read of one reply, and sets the rest aside."""
        keep(records, self.lock, self.tally)
        for rejection in report.rejections:
            if self._is_followed(rejection.cluster):
                self.tally.set_aside[store.subject(rejection.job_id, rejection.cluster or cluster)] = rejection.reason
        if unlisted := report.bad - len(report.rejections):
            reason = f"{unlisted} records of one reply name no job, or are too many to list; {report.faults[0]}"
            self.tally.set_aside[f"other records of {cluster or 'Slurm'}"] = reason
