import time
from typing import Any

from django.core.management.base import CommandParser

from gpustats.accounting import figures
from gpustats.ledger import set_aside, upkeep
from gpustats.ledger.ingest import capture
from gpustats.ledger.models import SetAside
from gpustats.lib import command


class Command(command.Command):
    help = "Read what Prometheus has gathered since the last capture"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="list the jobs found, and store nothing")

    def handle(self, *, dry_run: bool, **_: Any) -> None:
        if dry_run:
            self._rehearse()
        else:
            self._capture()

    def _capture(self) -> None:
        began = time.time()
        counts = capture.capture()
        self.stdout.write(f"{counts.captured} new jobs, {counts.updated} updated, {counts.marked_complete} complete.")
        if unreadable := set_aside.counts(since=began)[SetAside.Kind.SERIES]:
            self.stdout.write(f"Set aside {unreadable:,} series; `gpustats doctor` says why.")
        upkeep.catch_up()

    def _rehearse(self) -> None:
        jobs = capture.rehearse()
        for job, is_new in jobs:
            action = "insert" if is_new else "update"
            utilization = figures.percent(job.busy_seconds, job.gpu_seconds)
            nodes = ",".join(job.node_names)
            self.stdout.write(f"{action} job {job.raw_id}: {job.gpu_count} GPUs at {utilization}% on {nodes}")
        self.stdout.write(f"Dry run: found {len(jobs)} jobs, and stored nothing.")
