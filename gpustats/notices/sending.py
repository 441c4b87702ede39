"""Sends the job reports and the digests that are due, each at most once."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from django.conf import settings
from django.db import transaction

from gpustats.accounting.measurements import HOUR
from gpustats.billing import outbox
from gpustats.ledger import task_status
from gpustats.ledger.models import Job
from gpustats.lib import mail
from gpustats.lib.errors import UserError
from gpustats.lib.times import DAY
from gpustats.notices import digests, job_reports, letters, news, subscribers
from gpustats.notices.letters import Draft
from gpustats.notices.models import Kind, Notice, Subscriber

TASK_NAME = "job reports and digests"
REPORT_IS_NEWS_FOR_SECONDS = DAY
DIGEST_AFTER_SECONDS = 7 * HOUR  # from the end of the week, so that it comes on Monday morning
DIGEST_IS_NEWS_FOR_SECONDS = 3 * DAY
KEEP_NOTICES_SECONDS = 30 * DAY
GIVE_UP_AFTER_SECONDS = 30  # spent on mails that failed, as a server that hangs would hold a worker for hours


class Due(NamedTuple):
    user: str
    about: str
    draft: Draft


def on_schedule() -> None:
    """A mail that is refused holds up no other, and is tried again next time."""
    with task_status.recorded(TASK_NAME):
        now = time.time()
        subscribers.delete_notices(Notice.objects.filter(time__lt=now - KEEP_NOTICES_SECONDS))
        faults = []
        lost_seconds = 0.0
        for due in _due(now):
            began = time.monotonic()
            try:
                _send(due, now)
            except UserError as error:
                faults.append(error)
                lost_seconds += time.monotonic() - began
                if lost_seconds > GIVE_UP_AFTER_SECONDS:
                    break
        if faults:
            raise faults[0]


def _due(now: float) -> Iterator[Due]:
    reports_since = news.watched_since(Kind.REPORT, now) if settings.NOTICES.sends_reports else None
    digests_since = news.watched_since(Kind.DIGEST, now) if settings.NOTICES.sends_digests else None
    if reports_since is not None:
        yield from _due_reports(reports_since, now)
    if digests_since is not None:
        yield from _due_digests(digests_since, now)


def _due_reports(since: float, now: float) -> Iterator[Due]:
    start = max(since, now - REPORT_IS_NEWS_FOR_SECONDS)
    ready_until = news.ready_until(now)
    for ending in job_reports.endings(Job.objects.all(), start, ready_until):
        if _awaits(ending.job.user, Kind.REPORT, ending.about) and (draft := job_reports.draft(ending, ready_until)):
            yield Due(ending.job.user, ending.about, draft)


def _due_digests(since: float, now: float) -> Iterator[Due]:
    week = digests.Week.of(now).previous
    is_time = DIGEST_AFTER_SECONDS <= now - week.end < DIGEST_IS_NEWS_FOR_SECONDS
    if not is_time or week.start < since or news.ready_until(now) < week.end:
        return
    about = week.monday.isoformat()
    for user in digests.readers(week):
        if not _awaits(user, Kind.DIGEST, about):
            continue
        if draft := digests.draft(user, week):
            yield Due(user, about, draft)
        else:
            _decide(user, Kind.DIGEST, about, now, has_news=False)  # so that it is not worked out at every run


def _awaits(user: str, kind: Kind, about: str) -> bool:
    """Returns whether a person wants this mail, can be reached, and has not had it."""
    notice = Notice.objects.filter(subscriber__user=user, kind=kind, about=about).first()
    if notice and (notice.is_skipped or outbox.already_sent(notice.outbox_key)):  # even to an earlier address
        return False
    return subscribers.wants(user, kind) and subscribers.address_of(user) is not None


def _send(due: Due, now: float) -> None:
    kind = due.draft.kind
    notice = _decide(due.user, kind, due.about, now, has_news=True)
    if notice.is_skipped:
        return
    url = subscribers.unsubscribe_url(notice.subscriber, kind)
    letter = letters.write(due.draft, url)
    headers = {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
    address = mail.address_of(due.user)
    outbox.send_once(notice.outbox_key, address, letter.subject, letter.text, letter.html, headers=headers)


@transaction.atomic
def _decide(user: str, kind: Kind, about: str, now: float, *, has_news: bool) -> Notice:
    """Returns the one decision on a mail. The person's row is locked, so workers cannot pass the cap together."""
    subscriber, _ = Subscriber.objects.select_for_update().get_or_create(user=user)
    reports_today = subscriber.notices.filter(kind=Kind.REPORT, is_skipped=False, time__gt=now - DAY).count()
    is_over_cap = kind == Kind.REPORT and reports_today >= settings.NOTICES.reports_per_day
    decision = {"time": now, "is_skipped": is_over_cap or not has_news}
    notice, _ = Notice.objects.get_or_create(subscriber=subscriber, kind=kind, about=about, defaults=decision)
    return notice
