"""Credits what jobs have cost, at most once each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet

from gpustats.billing import adjustments, corrections, money, refunded, usage
from gpustats.billing.lines import Charge, counted, digest, in_time_order, merged_job_ids, read_charges
from gpustats.billing.models import LineCharge
from gpustats.billing.months import Calendar, Period
from gpustats.ledger import bulk, job_search, lock
from gpustats.ledger.consistency import one_state
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.lib.errors import UserError

MOST_JOBS_NAMED = 10


@dataclass(slots=True)
class Candidate:
    job_id: int
    raw_id: str
    cluster: str
    start: float
    end: float
    closed_at: float | None
    account: str
    other_accounts: str


@dataclass
class Plan:
    """What a refund would credit. Amounts are positive."""

    currency: str  # the site's, unless a part was billed in an earlier one
    charges: dict[str, list[Charge]] = field(default_factory=dict)  # by the account that paid
    already_refunded: int = 0  # this and the next two count the jobs that are skipped
    running: int = 0
    without_cost: int = 0
    cents_before_statements: int = 0  # the part from before the first closed month, which no statement has billed

    @property
    def job_count(self) -> int:
        return len({charge.job_id for charges in self.charges.values() for charge in charges})

    @property
    def cents_by_account(self) -> dict[str, int]:
        return {account: sum(charge.cents for charge in charges) for account, charges in sorted(self.charges.items())}

    @property
    def cents(self) -> int:
        return sum(self.cents_by_account.values())

    @property
    def total(self) -> str:
        return money.text(self.cents)

    @property
    def digest(self) -> str:
        """A name that differs if any job, account or amount does."""
        credits = [
            (account, charge.job_id, charge.cents) for account in self.charges for charge in self.charges[account]
        ]
        return digest(sorted(credits))

    @property
    def skipped(self) -> str:
        """The jobs that are skipped, in words."""
        counts = {
            "already refunded": self.already_refunded,
            "not ended yet": self.running,
            "with no cost or no price": self.without_cost,
        }
        return ", ".join(f"{counted(count, 'job')} {cause}" for cause, count in counts.items() if count)


def is_refunded(job_id: int) -> bool:
    """Returns whether the job with one of our ids has been refunded."""
    return bool(refunded.among(_candidates(Job.objects.filter(id=job_id))))


def plan(jobs: QuerySet[Job]) -> Plan:
    """Works out a refund of some jobs, and changes nothing."""
    with one_state():
        candidates = _candidates(jobs)
        refunded_ids = refunded.among(candidates)
        unrefunded = [job for job in candidates if job.job_id not in refunded_ids]
        ended = [job for job in unrefunded if job.closed_at is not None]
        refund_plan = Plan(settings.CURRENCY, already_refunded=len(refunded_ids), running=len(unrefunded) - len(ended))

        calendar = Calendar()
        first_closed_month = min(calendar.closed, default="")
        for month, account, charge in _charges(ended, calendar):
            refund_plan.charges.setdefault(account, []).append(charge)
            if calendar.currency(month) != settings.CURRENCY:
                refund_plan.currency = calendar.currency(month)
            if month < first_closed_month:
                refund_plan.cents_before_statements += charge.cents
    refund_plan.without_cost = len(ended) - refund_plan.job_count
    return refund_plan


def refund(jobs: QuerySet[Job], reason: str, actor: str, shown_digest: str | None = None) -> Plan:
    """Credits each account what it paid for some jobs, skipping those that `plan` skips.

    Pass the digest of the plan that the admin was shown, and any other refund is refused.
    """
    reason = adjustments.clean_reason(reason)
    with lock.writing():
        refund_plan = plan(jobs)
        if not refund_plan.charges:
            raise UserError(f"There is nothing to refund: {refund_plan.skipped or 'no job was chosen'}.")
        if shown_digest not in (None, refund_plan.digest):
            raise UserError("The jobs or their cost have changed, so nothing was refunded", "check the total again")
        for account, charges in sorted(refund_plan.charges.items()):
            _store(account, charges, refund_plan.currency, reason, actor)
    return refund_plan


def find_job(job_id: str, cluster: str | None = None, start: float | None = None) -> QuerySet[Job]:
    """Returns the one job that an id such as 123 or 123_4 means. `start` is the midnight before it began."""
    try:
        job_id = job_search.clean_job_id(job_id)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    jobs = Job.objects.filter(job_search.has_id(job_id))
    if cluster is not None:
        jobs = jobs.filter(cluster=cluster)
    if start is not None:
        day_end = times.midnight(times.day_of(start) + timedelta(days=1))
        jobs = jobs.filter(start__gte=start, start__lt=day_end)
    matches = list(jobs.order_by("start")[:MOST_JOBS_NAMED])
    if not matches:
        raise UserError(f"No GPU job {job_id} was found", "check the id, which for an array's task is like 123_4")
    if len(matches) > 1:
        choices = ", ".join(f"{job.cluster or 'no cluster'} on {times.day_of(job.start)}" for job in matches)
        raise UserError(f"Several jobs have the id {job_id} ({choices})", "choose one with --cluster or --started")
    job = matches[0]
    if job.display_id.startswith(f"{job_id}_"):  # an array's last task has the array's own number
        raise UserError(
            f"Job {job_id} is an array", f"name one task, such as {job.display_id}, or refund from the jobs list"
        )
    return Job.objects.filter(id=job.id)


def _candidates(jobs: QuerySet[Job]) -> list[Candidate]:
    columns = ("id", "raw_id", "cluster", "start", "end", "closed_at", "account", "other_accounts")
    return [Candidate(*row) for row in jobs.order_by().values_list(*columns).iterator(bulk.ROWS_AT_ONCE)]


def _store(account: str, charges: list[Charge], currency: str, reason: str, actor: str) -> None:
    credits = [charge.reversed() for charge in sorted(charges, key=in_time_order)]
    job_count = len({charge.job_id for charge in credits})
    subject = f"job {credits[0].display_id}" if job_count == 1 else counted(job_count, "job")
    cents = sum(charge.cents for charge in credits)
    adjustments.store(account, cents, currency, f"{reason} (refund of {subject})", actor, credits)


def _charges(jobs: list[Candidate], calendar: Calendar) -> Iterator[tuple[str, str, Charge]]:
    """Yields the jobs' charges that cost something, each with its month and account."""
    if not jobs:
        return
    for period in calendar.between(min(job.start for job in jobs), max(job.end for job in jobs)):
        inside = [job for job in jobs if job.start < period.end and job.end > period.start]
        job_ids = {job.job_id for job in inside}
        accounts = {job.account for job in inside}
        accounts.update(name for job in inside for name in job.other_accounts.split("\n")[1:-1])
        for account, charges in _charges_by_account(period, accounts, job_ids).items():
            if period.month in calendar.closed:
                charges = _as_billed(period.month, account, charges)
            yield from ((period.month, account, charge) for charge in charges if charge.cents)


def _charges_by_account(period: Period, accounts: set[str], job_ids: set[int]) -> dict[str, list[Charge]]:
    """Returns some jobs' charges today. Their odd cents depend on the other jobs of their lines."""
    by_account: dict[str, list[Charge]] = defaultdict(list)
    if job_ids:
        for line, charges in usage.of_period(period, usage.prices_in(period), accounts).lines:
            by_account[line.account] += [charge for charge in charges if charge.job_id in job_ids]
    return by_account


def _as_billed(month: str, account: str, charges_today: list[Charge]) -> list[Charge]:
    """Returns the charges with the very cents that statements have billed, where their time has not changed since."""
    line_ids = [line_id for line_id, _, _ in corrections.billed_lines(month, [account])]
    stored = read_charges(LineCharge.objects.filter(line_id__in=line_ids))
    billed = corrections.by_job_and_rate(stored, merged_job_ids())
    today = corrections.by_job_and_rate(charges_today, {})
    for key, charge in today.items():
        if key in billed and abs(billed[key].seconds - charge.seconds) <= corrections.SAME_WITHIN_SECONDS:
            charge.cents = billed[key].cents
    return list(today.values())
