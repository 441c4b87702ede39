"""Which jobs a mail may find fault with. Nobody asked for it, so the bar is higher than on a page."""

from django.conf import settings
from django.db.models import Q, QuerySet

from gpustats.accounting.findings.review import low_coverage
from gpustats.accounting.health.harm import FINDING_CODE
from gpustats.ledger import bulk, doubts
from gpustats.ledger.health import harms
from gpustats.ledger.models import Finding, Job

HAS_WASTE = Q(gpu_seconds__gt=0) & ~Q(code=FINDING_CODE)  # of a finding
FAILED_BY_THE_CLUSTER = ("NODE_FAIL", "BOOT_FAIL")


def with_sure_waste(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Returns those of the jobs that have ended with waste which is surely their own doing."""
    findings = Finding.objects.filter(job__in=jobs)
    suspects = (
        jobs.filter(id__in=findings.filter(HAS_WASTE).values("job_id"), is_active=False, review__is_due=False)
        .exclude(id__in=findings.filter(code=FINDING_CODE).values("job_id"))
        .exclude(state__in=FAILED_BY_THE_CLUSTER)
    )
    sure_ids = []
    for batch in bulk.batches(list(suspects)):
        doubt_by_job = doubts.of_graded_jobs(batch)
        harms_by_job = harms.of_jobs(batch)  # afresh, as a card is often found sick after the job's review
        for job in batch:
            is_graded = job.id in doubt_by_job and not doubt_by_job[job.id]
            if is_graded and job.id not in harms_by_job and not low_coverage(job, settings.FINDING_THRESHOLDS):
                sure_ids.append(job.id)
    return Job.objects.filter(id__in=sure_ids)
