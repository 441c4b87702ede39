"""Which jobs have been refunded, even if late records have since merged or split them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from gpustats.billing.lines import merged_job_ids
from gpustats.billing.models import RefundedCharge
from gpustats.ledger import bulk


class JobTime(Protocol):
    """A job, or some of its time."""

    job_id: int
    raw_id: str
    cluster: str
    start: float
    end: float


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
