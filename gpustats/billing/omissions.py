"""What is missing from a month, or doubtful. If it has a fix, closing the month all the same takes `--force`."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.conf import settings
from django.db.models import QuerySet

from gpustats.accounting.measurements import HOUR
from gpustats.billing import money, refunded
from gpustats.billing.lines import DraftLine
from gpustats.billing.models import Omission
from gpustats.billing.months import Period
from gpustats.billing.usage import Unbilled
from gpustats.ledger import bulk
from gpustats.ledger.ingest import progress, slurm
from gpustats.ledger.models import Hold
from gpustats.lib import times
from jobs.models import Run

MOST_JOBS_NAMED = 10


def of_sources(period: Period) -> Iterator[Omission]:
    """Yields an omission for each configured source that has not been read to the period's end."""
    if settings.PROMETHEUS_URL:
        yield from _unread("Prometheus", progress.reach(), period, "run `gpustats capture` or `gpustats backfill`")
    if settings.SLURM_SOURCE:
        yield from _unread("Slurm", slurm.source_read_until(), period, "run `gpustats sync-jobs`")


def _unread(source: str, read_until: float | None, period: Period, fix: str) -> Iterator[Omission]:
    if read_until is None or read_until < period.end:
        how_far = f"has been read only until {times.iso(read_until)}" if read_until else "has not been read"
        yield Omission(account=None, text=f"{source} {how_far}, so jobs may be missing", fix=fix)


def of_unbilled(month: str, unbilled: Unbilled) -> Iterator[Omission]:
    for account, seconds in sorted(unbilled.unpriced.items()):
        text = f"{_hours(seconds)} GPU-hours of {_name(account)} in {month} have no price, and are not billed"
        yield Omission(account=account, text=text, fix="set a price with `gpustats price set`")
    for account, seconds in sorted(unbilled.unsized.items()):
        text = f"{_hours(seconds)} device-hours of {_name(account)} in {month} are of unknown size, and are not billed"
        yield Omission(account=account, text=text, fix="give their size in GPUSTATS_GRES_FRACTIONS")


def of_runaways(period: Period) -> Iterator[Omission]:
    """Yields an omission for each account with time from a run whose end Slurm's accounting missed."""
    runaways = Run.objects.filter(is_runaway=True, start__lt=period.end)
    for account, job_ids in _job_ids_by_account(runaways, period):
        text = (
            f"Runaway jobs of {_name(account)} ({_some(job_ids)}) have no believable end. They are billed as recorded"
        )
        yield Omission(
            account=account, text=text, fix="correct them with `sacctmgr show runawayjobs`, and read them again"
        )


def of_early_import(period: Period) -> Iterator[Omission]:
    """Yields an omission for each account whose jobs were still running in a file made before the period's end."""
    if settings.SLURM_SOURCE:  # `of_sources` says how far that has been read
        return
    unfinished = Run.objects.filter(end=None, is_runaway=False, seen_at__lt=period.end)
    for account, job_ids in _job_ids_by_account(unfinished, period):
        text = (
            f"Jobs of {_name(account)} ({_some(job_ids)}) were still running in records from before the month's end, "
            "so some of their time may be missing"
        )
        yield Omission(account=account, text=text, fix="")


def _job_ids_by_account(runs: QuerySet[Run], period: Period) -> list[tuple[str, set[str]]]:
    """Returns Slurm's ids of those runs that held GPUs in the period."""
    job_ids_by_account = defaultdict(set)
    for batch in bulk.batches(runs.values_list("id", "job_id")):
        run_ids, raw_ids = zip(*batch, strict=True)
        holds = Hold.objects.filter(job__raw_id__in=raw_ids, run_id__in=run_ids)
        in_period = holds.filter(start__lt=period.end, end__gt=period.start)
        for account, display_id in in_period.values_list("run__account", "run__display_id"):
            job_ids_by_account[account].add(display_id)
    return sorted(job_ids_by_account.items())


def of_refunds(period: Period, usage_lines: list[DraftLine]) -> Iterator[Omission]:
    """Yields an omission for each account that is now to pay more or less for some jobs than it was refunded."""
    for account, refunds in sorted(refunded.outdated(period, usage_lines).items()):
        job_ids = _some({refund.display_id for refund in refunds})
        credit = money.text(sum(refund.credited_cents for refund in refunds))
        cost = money.text(sum(refund.cost_cents for refund in refunds))
        text = f"Jobs of {_name(account)} ({job_ids}) were refunded {credit} for {period.month}, but now cost it {cost}"
        yield Omission(account=account, text=text, fix="")


def of_currency(account: str, subject: str, currency: str) -> Iterator[Omission]:
    """Yields an omission if a line's amount is in a currency that the site no longer uses."""
    if currency != settings.CURRENCY:
        text = f"{subject} of {_name(account)} is in {currency}, and is not converted to {settings.CURRENCY}"
        yield Omission(account=account, text=text, fix="enter any difference with `gpustats adjust`")


def _name(account: str) -> str:
    return f"account {account}" if account else "no account"


def _some(job_ids: Collection[str]) -> str:
    named = ", ".join(sorted(job_ids)[:MOST_JOBS_NAMED])
    return named if len(job_ids) <= MOST_JOBS_NAMED else f"{named} and {len(job_ids) - MOST_JOBS_NAMED:,} more"


def _hours(seconds: float) -> str:
    hours = seconds / HOUR
    return f"{hours:,.2f}" if hours >= 0.01 else "Under 0.01"
