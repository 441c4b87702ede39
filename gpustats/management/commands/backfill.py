import sys
import time
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from rich.console import Console
from rich.progress import track

from gpustats.accounting.measurements import HOUR
from gpustats.config.environment import number
from gpustats.ledger import set_aside, upkeep
from gpustats.ledger.health import checking
from gpustats.ledger.ingest import backfill, fetch, progress, slurm
from gpustats.ledger.linking.job_writer import Changes
from gpustats.ledger.models import SetAside
from gpustats.lib import command, times
from gpustats.lib.redaction import redact
from jobs.errors import SlurmError

PROGRESS_LINE_SECONDS = 10


def seconds(text: str) -> float:
    return number(text, 0, HOUR)


class Command(command.Command):
    help = "Read a past range from Prometheus, and from Slurm if a source is set"

    def add_arguments(self, parser: CommandParser) -> None:
        command.add_range(parser)
        parser.add_argument(
            "--replace", action="store_true", help="read every hour again, and overwrite even with less"
        )
        parser.add_argument("--distributed", action="store_true", help="spread the hours over the Celery workers")
        parser.add_argument(
            "--pause", metavar="SECONDS", type=seconds, default=0, help="wait between hours, to spare Prometheus"
        )

    def handle(
        self, *, start: float, end: float | None, replace: bool, distributed: bool, pause: float, **_: Any
    ) -> None:
        began = time.time()
        hours = backfill.whole_hours(start, began if end is None else end)
        connections = 1 if pause else 2
        with fetch.reader(connections=connections) as source:
            progress.take_back_future(int(began), Changes())
            wanted = hours if replace else backfill.unread(source, hours)
            if distributed:
                from gpustats.scheduling.distributed import spread  # Celery is slow to import

                work = spread(wanted, source.fingerprint, replace, pause)
            else:
                work = backfill.backfill(source, wanted, replace, pause)
            had_samples = dict(self.with_progress(work, len(wanted)))
        self.summarize(hours, had_samples)
        if unreadable := set_aside.counts(since=began)[SetAside.Kind.SERIES]:
            self.stdout.write(f"Set aside {unreadable:,} series; `gpustats doctor` says why.")
        if settings.SLURM_SOURCE:
            self.fetch_owners(hours[0], hours[-1] + HOUR)
        checking.ask_for_unchecked(hours[0], hours[-1] + HOUR)
        upkeep.catch_up(connections=connections)

    def summarize(self, hours: list[int], had_samples: dict[int, bool]) -> None:
        """Says what was read. `had_samples` lacks the hours that were skipped."""
        empty = {hour for hour in had_samples if not had_samples[hour]}
        self.stdout.write(
            f"Read {len(had_samples)} hours from {times.iso(hours[0])} to {times.iso(hours[-1] + HOUR)},"
            f" {len(empty)} of them without samples; skipped {len(hours) - len(had_samples)} already read."
        )
        first = min(set(hours) - empty, default=None)
        if first is None:
            self.stdout.write(
                "Prometheus has no raw GPU samples in this range; check its retention and the label filter."
            )
        elif first > hours[0]:
            self.stdout.write(
                f"Raw samples start at {times.iso(first)}; anything earlier has expired or is downsampled."
            )

    def with_progress(self, work: Iterator[tuple[int, bool]], total: int) -> Iterator[tuple[int, bool]]:
        """Yields the work, showing a bar on a terminal, and in a log a line now and then."""
        if sys.stderr.isatty():
            yield from track(work, "Reading hours", total, console=Console(stderr=True))
            return
        said_at = time.monotonic()
        for count, hour in enumerate(work, 1):
            if time.monotonic() > said_at + PROGRESS_LINE_SECONDS:
                said_at = time.monotonic()
                self.stdout.write(f"{count} of {total} hours")
                self.stdout.flush()
            yield hour

    def fetch_owners(self, start: int, end: int) -> None:
        try:
            self.stdout.write(f"Slurm: {slurm.fetch_range(start, end)}.")
        except SlurmError as error:
            self.stderr.write(redact(f"The samples are stored, but run this again for their owners: {error}"))
