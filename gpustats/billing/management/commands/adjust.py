import re
from typing import Any

from django.core.management.base import CommandParser

from gpustats.billing import adjustments, log, money, months, refunds
from gpustats.ledger.ingest.history import require_history
from gpustats.lib import command
from gpustats.lib.errors import UserError


class Command(command.Command):
    help = "Charge or credit an account, or refund a job, on the next statement"

    def add_arguments(self, parser: CommandParser) -> None:
        # Or argparse takes -12,50 for an option, and says that the amount is missing.
        parser._negative_number_matcher = re.compile(r"-[0-9.]")
        subject = parser.add_mutually_exclusive_group(required=True)
        subject.add_argument("--account", help="the account to charge or credit")
        subject.add_argument("--job", metavar="ID", help="credit what this job has cost; such as 123 or 123_4")
        parser.add_argument("--amount", help="with --account: 12.50 is a charge, and -12.50 a credit")
        parser.add_argument("--reason", required=True, help="shown on the statement")
        parser.add_argument("--cluster", help="with --job, if several clusters have the id")
        parser.add_argument(
            "--started", metavar="DATE", type=command.start_time, help="with --job, if Slurm has reused the id"
        )

    def handle(self, *, account: str | None, job: str | None, amount: str | None, reason: str, **options: Any) -> None:
        require_history()
        if job is not None:
            if amount is not None:
                raise UserError("--job credits all that the job has cost", "for another amount, use --account")
            self._refund(job, options["cluster"], options["started"], reason)
        elif amount is None:
            raise UserError("--account needs --amount", "give 12.50 for a charge, or -12.50 for a credit")
        elif options["cluster"] is not None or options["started"] is not None:
            raise UserError("--cluster and --started choose a job", "leave them out with --account")
        else:
            adjustment = adjustments.adjust(account or "", amount, reason, log.command_actor())
            self.stdout.write(adjustments.describe(adjustment))
        self.stdout.write(f"It goes on {months.Calendar().next_in_words()}.")

    def _refund(self, job_id: str, cluster: str | None, start: float | None, reason: str) -> None:
        plan = refunds.refund(refunds.find_job(job_id, cluster, start), reason, log.command_actor())
        for account, cents in plan.cents_by_account.items():
            self.stdout.write(f"{account or 'No account'}: {money.text(-cents)} {plan.currency} for job {job_id}")
        if plan.cents_before_statements:
            amount = f"{money.text(plan.cents_before_statements)} {plan.currency}"
            self.stdout.write(f"Of that, {amount} is from before the first closed month, so no statement billed it.")
