"""What the mails would say today, and how sending has gone. Nothing here sends or stores anything."""

import time
from typing import NamedTuple

from django.conf import settings

from gpustats.billing.models import Delivery
from gpustats.ledger.models import Job
from gpustats.lib.times import DAY
from gpustats.notices import digests, job_reports, letters
from gpustats.notices.letters import Draft, Letter
from gpustats.notices.models import Kind, Notice

MOST_TRIES = 20  # so that the page is quick at a site where few jobs deserve a mail
RECENT_MAILS = 20


class Preview(NamedTuple):
    user: str
    letter: Letter


class Sent(NamedTuple):
    notice: Notice
    delivery: Delivery


def of_kind(kind: Kind, user: str) -> Preview | None:
    """Returns a person's mail or, given no name, someone's. Its link cannot unsubscribe them."""
    user, draft = _report(user) if kind == Kind.REPORT else _digest(user)
    return Preview(user, letters.write(draft, f"{settings.SITE_URL}/mail")) if draft else None


def _report(user: str) -> tuple[str, Draft | None]:
    now = time.time()
    jobs = Job.objects.filter(user=user) if user else Job.objects.all()
    for ending in job_reports.endings(jobs, now - 7 * DAY, now)[:MOST_TRIES]:
        if draft := job_reports.draft(ending, now):
            return ending.job.user, draft
    return user, None


def _digest(user: str) -> tuple[str, Draft | None]:
    week = digests.Week.of(time.time()).previous
    for reader in [user] if user else digests.readers(week)[:MOST_TRIES]:
        if draft := digests.draft(reader, week):
            return reader, draft
    return user, None


def recently_sent() -> list[Sent]:
    notices = list(Notice.objects.filter(is_skipped=False).select_related("subscriber").order_by("-id")[:RECENT_MAILS])
    deliveries = Delivery.objects.filter(key__in=[notice.outbox_key for notice in notices]).order_by("time")
    latest_by_key = {delivery.key: delivery for delivery in deliveries}
    return [Sent(notice, latest_by_key[notice.outbox_key]) for notice in notices if notice.outbox_key in latest_by_key]
