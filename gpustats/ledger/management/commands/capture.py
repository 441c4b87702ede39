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
        if not dry_run:
            began = time.time()
            done = capture.capture()
            self.stdout.write(f"{done.captured} new jobs, {done.updated} updated, {done.marked_complete} complete.")
            if unreadable := set_aside.counts(since=began)[SetAside.Kind.SERIES]:
                self.stdout.write(f"Set aside {unreadable:,} series; `gpustats doctor` says why.")
            upkeep.catch_up()
            return
        found = capture.rehearse()
        for job, is_new in found:
            use = figures.percent(job.busy_seconds, job.gpu_seconds)
            action = "insert" if is_new else "update"
            self.stdout.write(
                f"{action} job {job.raw_id}: {job.gpu_count} GPUs at {use}% on {','.join(job.node_names)}"
            )
        self.stdout.write(f"Dry run: found {len(found)} jobs, and stored nothing.")
