"""Reads a source in bounded steps, and keeps each cluster's cursor."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice

from django.conf import settings

from gpustats.lib.times import DAY
from jobs import clock, store
from jobs.errors import NotOffered, SlurmError, TooWide
from jobs.local import Local
from jobs.models import Cluster
from jobs.record import Record, Report
from jobs.rest import Rest
from jobs.source import Queue, Source
from jobs.unconfirmed import Doubts

HOUR = 3600
OVERLAP_SECONDS = 600  # for clocks that differ, and records that reach slurmdbd late
RECORDS_PER_STEP = 5000
MIN_STEP_SECONDS = 30
MAX_HOURS_READ_AGAIN = 24
Lock = Callable[[], AbstractContextManager[object]]


def configured() -> Source:
    """Returns the source that the settings name."""
    if settings.SLURM_SOURCE == "sacct":
        return Local(settings.SLURM_CONF)
    if not settings.SLURM_SOURCE:
        raise SlurmError("No Slurm source is set", "set SLURM_SERVER for slurmrestd, or GPUSTATS_SLURM_SOURCE=sacct")
    return Rest(
        url=settings.SLURM_URL,
        version=settings.SLURM_API_VERSION,
        user=settings.SLURM_API_ACCOUNT,
        token=settings.SLURM_API_TOKEN,
        token_file=settings.SLURM_TOKEN_FILE,
        ca_file=settings.SLURM_CA_FILE,
    )


def keep(records: Iterable[Record], lock: Lock, tally: store.Tally) -> None:
    """Stores the records in batches, so that the lock is never held while a source is being read."""
    records = iter(records)
    while batch := list(islice(records, store.BATCH_RECORDS)):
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
        """Reads from each cluster's cursor to now, and ends the runs that Slurm no longer speaks of."""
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
                store.give_up(store.unheard(heard, now - OVERLAP_SECONDS))
        self._raise_first_fault()

    def between(self, start: int, end: int) -> None:
        """Reads a range of the past, and leaves the cursors alone."""
        self._read_queue()
        for cluster in self.clusters or [""]:
            try:
                self._read_range(cluster, start, min(end, int(time.time())))
            except NotOffered:
                self.faults.append(
                    NotOffered("Slurm offers no accounting", "load past jobs with `gpustats import-jobs`")
                )
            except SlurmError as error:
                self.faults.append(error)
        self._raise_first_fault()

    def _raise_first_fault(self) -> None:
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
        names = set(self.tally.clusters)
        if self.queue:
            names.add(self.queue.cluster)
        return names - {""}

    @property
    def controller_cluster(self) -> str:
        """The cluster of the controller that was asked, or "" if nothing tells."""
        if self.queue and self.queue.cluster:
            return self.queue.cluster
        names = self.clusters or list(self.named)
        return names[0] if len(names) == 1 else ""

    def _advance(self, cluster: str, now: int) -> set[str]:
        """Reads from the cluster's cursor to now. Returns the clusters that are then up to date."""
        rows = Cluster.objects.exclude(synced_until=None)
        if cluster:
            rows = rows.filter(name=cluster)
        cursors = dict(rows.values_list("name", "synced_until"))
        cursor = max((until or 0 for until in cursors.values()), default=now - DAY)
        followed = {name for name, until in cursors.items() if until == cursor}

        def names() -> set[str]:
            """With no cluster given, each reply may name more."""
            return {cluster} if cluster else followed | self.named

        try:
            for reached in self._steps(cluster, min(cursor, now) - OVERLAP_SECONDS, now):
                self._move_cursors(names(), reached)
            if not self.doubts.is_controller_down:
                self._look_again(cluster, names(), now)
        except NotOffered:
            if not self._has_heard_controller(cluster):
                raise
            self._move_cursors(names(), now)  # the controller is all there is
        return names()

    def _has_heard_controller(self, cluster: str) -> bool:
        """Whether a controller answered that may be this cluster's."""
        if self.queue is None:
            return False
        return not cluster or self.queue.cluster in ("", cluster)

    def _move_cursors(self, names: set[str], until: int) -> None:
        if self.doubts.is_controller_down:
            return  # the running jobs' time is not in the figures, and slurmdbd has yet to hear of others
        self.link()
        with self.lock():
            for name in names:
                Cluster.objects.update_or_create(name=name, defaults={"synced_until": until})

    def _steps(self, cluster: str, start: int, end: int) -> Iterator[int]:
        """Reads the range, yielding how far it is. Steps grow while they hold few records, if slurmdbd allows."""
        step = HOUR
        while start < end:
            step = min(step, self.longest_step)
            reached = min(start + step, end)
            try:
                count = self._read_history(cluster, start, reached + 1)
            except TooWide:
                self.longest_step = (reached - start) // 2
                if self.longest_step < MIN_STEP_SECONDS:
                    self.longest_step = DAY  # for the next cluster
                    raise
                continue
            yield reached
            start = reached
            step = step * 2 if count < RECORDS_PER_STEP else max(step // 2, HOUR // 4)

    def _look_again(self, cluster: str, names: set[str], now: int) -> None:
        """Reads the hours in which the unheard runs began.

        Such a run may have ended before the range that was read: it came from a file, or slurmdbd heard of it late.
        """
        runs = store.unheard(names, now - OVERLAP_SECONDS).values_list("start", "submit")
        hours = {(start or submit) // HOUR * HOUR for start, submit in runs}
        for hour in sorted(hours)[-MAX_HOURS_READ_AGAIN:]:
            self._read_range(cluster, hour, hour + HOUR)

    def _read_range(self, cluster: str, start: int, end: int) -> None:
        for _ in self._steps(cluster, start, end):
            pass

    def _read_history(self, cluster: str, start: int, end: int) -> int:
        report = Report()
        records = self.source.history(start, end, cluster, report)
        self.tally.set_aside |= self.doubts.limit(records, self._controller_cluster(records))
        self._keep(records, report, cluster)
        return len(records)

    def _controller_cluster(self, records: list[Record]) -> str | None:
        """Returns the cluster of the controller that answered. Old versions name none when their queue is empty."""
        if self.queue is None:
            return None
        if self.queue.cluster:
            return self.queue.cluster
        names = self.named | {record.cluster for record in records}
        if len(names) == 1 and len(self.clusters) <= 1:
            return names.pop()
        return None

    def _keep(self, records: list[Record], report: Report, cluster: str) -> None:
        """Stores what could be read of one reply, and sets the rest aside."""
        keep(records, self.lock, self.tally)
        for rejection in report.rejections:
            if self._is_followed(rejection.cluster):
                subject = store.subject(rejection.job_id, rejection.cluster or cluster)
                self.tally.set_aside[subject] = rejection.reason
        if unlisted := report.bad - len(report.rejections):
            reason = f"{unlisted} records of one reply name no job, or are too many to list; {report.faults[0]}"
            self.tally.set_aside[f"other records of {cluster or 'Slurm'}"] = reason
