import sys
import time
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from rich.console import Console
from rich.progress import track

from gpustats import command, times
from gpustats.accounting.measurements import HOUR
from gpustats.ledger import backfill, reading, slurm_sync, upkeep
from gpustats.redaction import redact
from jobs.errors import SlurmError


class Command(command.Command):
    help = "Read a past range from Prometheus, and from Slurm if a source is set"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--from", dest="start", metavar="T", required=True, type=command.start_time, help=command.TIME_HELP
        )
        parser.add_argument(
            "--to", dest="end", metavar="T", type=command.end_time, help="default: now; a date includes that day"
        )
        parser.add_argument(
            "--replace", action="store_true", help="read every hour again, and overwrite even with less"
        )

    def handle(self, *, start: float, end: float | None, replace: bool, **_: Any) -> None:
        hours = backfill.whole_hours(start, time.time() if end is None else end)
        with reading.reader() as source:
            wanted = hours if replace else backfill.unread(source, hours)
            work = backfill.backfill(source, wanted, replace)
            quiet = not sys.stderr.isatty()
            done = dict(track(work, "Reading hours", len(wanted), console=Console(stderr=True), disable=quiet))
        empty = sorted(hour for hour, had_samples in done.items() if not had_samples)
        self.stdout.write(
            f"Read {len(done)} hours from {times.iso(hours[0])} to {times.iso(hours[-1] + HOUR)},"
            f" {len(empty)} of them without samples; skipped {len(hours) - len(wanted)} already read."
        )
        first = min(set(hours).difference(empty), default=None)
        if first is None:
            self.stdout.write(
                "Prometheus has no raw GPU samples in this range; check its retention and the label filter."
            )
        elif first > hours[0]:
            self.stdout.write(
                f"Raw samples start at {times.iso(first)}; anything earlier has expired or is downsampled."
            )
        if settings.SLURM_SOURCE:
            self.fetch_owners(hours[0], hours[-1] + HOUR)
        upkeep.catch_up()

    def fetch_owners(self, start: int, end: int) -> None:
        try:
            self.stdout.write(f"Slurm: {slurm_sync.fetch_range(start, end)}.")
        except SlurmError as error:
            self.stderr.write(redact(f"The samples are stored, but run this again for their owners: {error}"))
