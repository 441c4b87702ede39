import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gpustats.ledger import lock, set_aside
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import SetAside
from gpustats.ledger.usage import rollups
from gpustats.lib import command
from gpustats.lib.errors import UserError
from jobs import dates, files, plausible, store, table, values
from jobs.record import Record, Report

ROLLUP_BUDGET_SECONDS = 5


class Command(command.Command):
    help = "Read Slurm records from a file"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="sacct text or JSON, squeue or slurmrestd JSON; - is stdin")
        parser.add_argument("--cluster", metavar="C", default="", help="for records that name none")
        parser.add_argument("--timezone", metavar="Z", help="of times with no offset; default: GPUSTATS_TIME_ZONE")
        parser.add_argument(
            "--date-order",
            choices=[order.value for order in dates.Order],
            help="whether 03/04/2026 has the day or the month first; default: as the file's other dates show",
        )

    def handle(self, *, file: str, cluster: str, timezone: str | None, date_order: str | None, **_: Any) -> None:
        zone = _zone(timezone or settings.TIME_ZONE)
        order = dates.Order(date_order) if date_order else None
        cluster = cluster_name(cluster)
        report = Report()
        self.has_local_times = False
        with open_input(file) as stream, rollups.kept_up(ROLLUP_BUDGET_SECONDS):
            records = files.read(stream, zone, report, order)
            tally = slurm.load(self._with_cluster(records, cluster, report))
        _note_skipped(report, cluster)
        if not tally.read:
            _explain_nothing_read(report)

        self._warn(report)
        rows = "row" if report.bad == 1 else "rows"
        self.stdout.write(f"{str(tally).capitalize()}; {report.steps} step rows; {report.bad} bad {rows} skipped.")
        if self.has_local_times and not timezone:
            self.stdout.write(f"Times were read as {zone}; if sacct ran in another zone, import again with --timezone.")
        if report.failure:
            raise CommandError(report.failure)

    def _warn(self, report: Report) -> None:
        for note in report.notes:
            self.stderr.write(note)
        for fault in report.faults:
            self.stderr.write(f"Skipped {fault}.")
        if report.bad > len(report.faults):
            self.stderr.write(f"Skipped {report.bad - len(report.faults)} more.")
        if report.runaways:
            self.stderr.write(
                f"Runs marked as runaways: {report.runaways}. "
                "Close those still open with `sacctmgr show runawayjobs`, and import them again."
            )

    def _with_cluster(self, records: Iterable[Record], cluster: str, report: Report) -> Iterator[Record]:
        """Gives `cluster` to the records that name none, and notes whether any had a local time."""
        for record in records:
            if cluster and record.cluster not in ("", cluster):
                report.note(f"Records of cluster {record.cluster!r} keep that name; --cluster is for those with none.")
            record.cluster = record.cluster or cluster
            self.has_local_times |= record.utc_offset is not None
            yield record


def cluster_name(text: str) -> str:
    name = values.text(text.strip())
    limit = plausible.MAX_NAME_CHARACTERS["cluster"]
    if len(name) > limit:
        raise UserError(f"--cluster is longer than {limit} characters", "give the name that Slurm uses")
    return name


def _explain_nothing_read(report: Report) -> None:
    """Raises an error that says why no job was read, unless the input simply had no rows."""
    if report.bad:
        raise UserError(f"None of the {report.bad} rows can be read", f"fix them, from {report.faults[0]}")
    if report.steps:
        raise UserError(f"The input holds {report.steps} steps but none of their jobs", f"use {table.COMMAND}")


def _note_skipped(report: Report, cluster: str) -> None:
    """Lets doctor and Status show the jobs whose rows were skipped."""
    reasons = {}
    for rejection in report.rejections:
        subject = store.subject(rejection.job_id, rejection.cluster or cluster)
        reasons[subject] = f"import-jobs skipped it: {rejection.reason}"
    if reasons:
        with lock.writing():
            set_aside.add(SetAside.Kind.RECORD, reasons)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UserError(f"{name!r} is not a time zone", "give --timezone one such as Europe/Oslo") from None


def open_input(path: str) -> IO[bytes]:
    try:
        return sys.stdin.buffer if path == "-" else open(path, "rb")
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror})", "check the path and its permissions") from None
