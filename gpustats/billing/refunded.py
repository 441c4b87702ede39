"""Which jobs have been refunded, even if late records have since merged or split them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpustats.billing.lines import DraftLine, merged_job_ids
from gpustats.billing.models import RefundedCharge
from gpustats.billing.months import Period
from gpustats.ledger import bulk


class JobTime(Protocol):
    """A job, or some of its time."""

    job_id: int
    raw_id: str
    cluster: str
    start: float
    end: float


@dataclass
class Refund:
    """What an account was credited for a job's time in one month, and what that time costs it today."""

    display_id: str
    credited_cents: int = 0
    cost_cents: int = 0
    charge_count: int = 0  # today's; each may gain or lose one of its line's odd cents


def among(jobs: Sequence[JobTime]) -> set[int]:
    """Returns our ids of the jobs that have been refunded."""
    refunds_by_raw_id = defaultdict(list)
    for raw_ids in bulk.batches({job.raw_id for job in jobs}):
        rows = RefundedCharge.objects.filter(raw_id__in=raw_ids)
        for refund in rows.values_list("job_id", "raw_id", "cluster", "start", "end", named=True):
            refunds_by_raw_id[refund.raw_id].append(refund)
    present_ids = merged_job_ids() if refunds_by_raw_id else {}

    refunded_ids = set()
    for job in jobs:
        for refund in refunds_by_raw_id.get(job.raw_id, ()):
            is_same_job = job.job_id in (refund.job_id, present_ids.get(refund.job_id))
            is_same_time = refund.cluster in ("", job.cluster) and refund.start < job.end and job.start < refund.end
            if is_same_job or is_same_time:
                refunded_ids.add(job.job_id)
    return refunded_ids


def outdated(period: Period, usage_lines: list[DraftLine]) -> dict[str, list[Refund]]:
    """Returns, by account, the refunds of a period's time whose cost has changed since."""
    credits = RefundedCharge.objects.filter(start__gte=period.start, start__lt=period.end)
    rows = list(credits.values_list("adjustment__account", "job_id", "display_id", "cents"))
    if not rows:
        return {}
    present_ids = merged_job_ids()
    refunds: dict[tuple[str, int], Refund] = {}
    for account, job_id, display_id, cents in rows:
        refund = refunds.setdefault((account, present_ids.get(job_id, job_id)), Refund(display_id))
        refund.credited_cents -= cents
    for line, charges in usage_lines:
        for charge in charges:
            if its_refund := refunds.get((line.account, charge.job_id)):
                its_refund.cost_cents += charge.cents
                its_refund.charge_count += 1

    by_account = defaultdict(list)
    for (account, _), refund in refunds.items():
        if abs(refund.cost_cents - refund.credited_cents) > refund.charge_count:
            by_account[account].append(refund)
    return by_account
