import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gpustats.ledger import lock, set_aside
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import SetAside
from gpustats.lib import command
from jobs import dates, files, plausible, store, table, values
from jobs.record import Record, Report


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
        zone, report = _zone(timezone or settings.TIME_ZONE), Report()
        order = dates.Order(date_order) if date_order else None
        cluster = values.text(cluster.strip())
        if len(cluster) > (limit := plausible.MAX_NAME_CHARACTERS["cluster"]):
            raise CommandError(f"--cluster is longer than {limit} characters; give the name that Slurm uses.")
        self.has_local_times = False
        with _open(file) as stream:
            tally = slurm.load(self.named(files.read(stream, zone, report, order), cluster, report))
        _note_skipped(report, cluster)
        if report.bad and not tally.read:
            raise CommandError(f"None of the {report.bad} rows can be read; fix them, from {report.faults[0]}.")
        if report.steps and not tally.read:
            raise CommandError(f"The input holds {report.steps} steps but none of their jobs; use {table.COMMAND}.")
        for line in report.notes + [f"Skipped {fault}." for fault in report.faults]:
            self.stderr.write(line)
        if report.bad > len(report.faults):
            self.stderr.write(f"Skipped {report.bad - len(report.faults)} more.")
        if report.runaways:
            self.stderr.write(
                f"Runs marked as runaways: {report.runaways}. "
                "Close those still open with `sacctmgr show runawayjobs`, and import them again."
            )
        bad = f"{report.bad} bad row{'' if report.bad == 1 else 's'}"
        self.stdout.write(f"{str(tally).capitalize()}; {report.steps} step rows; {bad} skipped.")
        if self.has_local_times and not timezone:
            self.stdout.write(f"Times were read as {zone}; if sacct ran in another zone, import again with --timezone.")
        if report.failure:
            raise CommandError(report.failure)

    def named(self, records: Iterable[Record], cluster: str, report: Report) -> Iterator[Record]:
        for record in records:
            if cluster and record.cluster not in ("", cluster):
                report.note(f"Records of cluster {record.cluster!r} keep that name; --cluster is for those with none.")
            record.cluster = record.cluster or cluster
            self.has_local_times |= record.utc_offset is not None
            yield record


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
        raise CommandError(f"{name!r} is not a time zone; give --timezone one such as Europe/Oslo.") from None


def _open(path: str) -> IO[bytes]:
    try:
        return sys.stdin.buffer if path == "-" else open(path, "rb")
    except OSError as error:
        raise CommandError(f"Cannot read {path} ({error.strerror}); check the path and its permissions.") from None
