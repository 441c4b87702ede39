"""Job reports and digests, through a real SMTP server. Mail is turned on as Monday 2 March 2026 begins."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from gpustats.access.models import Grant
from gpustats.config import notices
from gpustats.config.environment import Environment
from gpustats.config.mail import MailSettings
from gpustats.ledger import upkeep
from gpustats.ledger.models import Hour, Price, State
from gpustats.lib.errors import UserError
from gpustats.notices import sending
from gpustats.notices.models import Subscriber, Watch
from gpustats.removal import removing
from gpustats.scheduling import schedule
from jobs.models import Cluster
from tests.policy.site import alive, smtp
from tests.support import ledger
from tests.support.accounts import march
from tests.support.cluster import Run, cut, publish
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sacct import load, row, waiting
from tests.support.sensors import XID, sensor

pytestmark = pytest.mark.both_databases
MONDAY = march(2)
DAY = 24 * HOUR
WEEK = 7 * DAY
ONE_OF_FOUR = lambda position, _: 90 if position == 0 else 0  # noqa: E731


class Site:
    def __init__(self, mailbox):
        self.mailbox, self.now, self.series, self.rows = mailbox, MONDAY, [], []

    def job(self, job_id, raw_id=None, start=MONDAY + HOUR, use=ONE_OF_FOUR, **columns):
        """A job holds the four GPUs of a node for an hour."""
        node = f"n{raw_id or job_id}"
        self.series += alive(publish([Run(str(raw_id or job_id), ledger.gpus(node, 4), start, start + HOUR, use)]))
        self.rows.append(row(job_id, raw_id, start, NodeList=node, AllocTRES="cpu=8,gres/gpu=4,node=1", **columns))

    def store(self):
        for hour in sorted({cells["Start"] for cells in self.rows} - {"Unknown"}):
            ledger.settle(self.series, hour, hour + HOUR, overwrite=True)
        if self.rows:
            load(*self.rows)
        self.series, self.rows = [], []

    def advance(self, now):
        """Lets time pass, with capture, the sync and the mail's task all keeping up."""
        self.now = now
        self.store()
        State.objects.update(cursor=now - 60, horizon=now - 60)
        Cluster.objects.update_or_create(name="hpc", defaults={"synced_until": now})
        upkeep.catch_up()
        Hour.objects.update(counters_until=None)  # no Prometheus to read them from
        Watch.objects.update(until=now - 300)

    def mails_at(self, now):
        self.advance(now)
        self.mailbox.messages.clear()
        sending.on_schedule()
        sending.on_schedule()
        return {(str(message["To"]), str(message["Subject"])): message for message in self.mailbox.messages}


@pytest.fixture
def site(db, settings, monkeypatch):
    with smtp() as mailbox:
        site = Site(mailbox)
        monkeypatch.setattr(time, "time", lambda: site.now)
        settings.MAIL = MailSettings(mailbox.url, "hpc@example.org", "example.org")
        settings.SITE_URL = "http://testserver"
        settings.NOTICES = notices.NoticeSettings(sends_reports=True, sends_digests=True)
        State.objects.get_or_create(id=1)
        assert site.mails_at(MONDAY) == {}
        yield site


def text_of(message, kind="plain"):
    return " ".join(message.get_body([kind]).get_content().split())


def subjects(mails):
    return sorted(subject.partition(" could")[0] for _, subject in mails)


def test_all_mail_is_off_until_it_is_turned_on(settings):
    settings.MAIL = MailSettings("smtp://127.0.0.1:1", "hpc@example.org", "example.org")
    assert schedule.NOTICES not in schedule.tasks()
    settings.NOTICES = notices.NoticeSettings(sends_digests=True)
    assert schedule.NOTICES in schedule.tasks()


@pytest.mark.parametrize(
    ("lacking", "named"), [("has_mail", "SMTP_URL"), ("has_slurm", "SLURM_SERVER"), ("has_site_url", "GPUSTATS_URL")]
)
def test_turning_it_on_names_what_is_lacking(lacking, named, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUSTATS_MAIL_DIGEST", "true")
    has = dict(has_mail=True, has_slurm=True, has_site_url=True) | {lacking: False}
    with pytest.raises(UserError, match=named):
        notices.read(Environment(tmp_path / ".env"), **has)


def test_a_wasteful_job_gets_one_report_and_a_good_one_none(site):
    Price.objects.create(per_gpu_hour="2", since=date(2026, 1, 1))
    site.job(1, JobName="<b>train</b>")
    site.job(2, use=90, JobName="good")
    assert site.mails_at(MONDAY + 2 * HOUR + 600) == {}  # its figures may still change

    ((key, message),) = site.mails_at(MONDAY + 3 * HOUR).items()
    assert key == ("ana@example.org", "Job 1 could have saved 3.0 GPU-hours")
    assert "Job 1 (<b>train</b>) ended" in text_of(message)
    assert "Cost: 8.00 USD" in text_of(message)
    assert "#SBATCH --gres=gpu:1" in text_of(message)
    assert "&lt;b&gt;train" in text_of(message, "html")
    assert site.mails_at(MONDAY + 4 * HOUR) == {}


def test_an_array_gets_one_report_after_its_last_task(site):
    site.job("700_0", 701)
    site.job("700_1", 702)
    site.rows.append(waiting(700, "2", start=MONDAY + HOUR))
    assert site.mails_at(MONDAY + 3 * HOUR) == {}
    site.job("700_2", 700, start=MONDAY + 3 * HOUR, Submit=MONDAY + HOUR - 60)
    assert list(site.mails_at(MONDAY + 5 * HOUR)) == [("ana@example.org", "Array 700 could have saved 9.0 GPU-hours")]


def test_the_daily_cap_drops_the_smallest_and_is_for_each_person(site):
    site.job(1, use=lambda position, _: 90 * (position < 1))
    for job_id in (2, 3, 4):
        site.job(job_id, use=0)
    site.job(5, User="ben")
    assert subjects(site.mails_at(MONDAY + 3 * HOUR)) == ["Job 2", "Job 3", "Job 4", "Job 5"]
    site.job(6, start=MONDAY + DAY + 2 * HOUR)
    assert subjects(site.mails_at(MONDAY + DAY + 4 * HOUR)) == ["Job 6"]


def test_nobody_is_blamed_for_a_sick_card_a_failed_node_or_missing_samples(site):
    site.job(1)
    site.series = cut(site.series, MONDAY + HOUR + 1500, MONDAY + 2 * HOUR)
    site.job(2)
    start = MONDAY + HOUR - T
    site.series += sensor(XID, "2", ledger.gpus("n2", 2)[1], start, start + HOUR, lambda t: 79 * (t > start + 300))
    site.job(3, State="NODE_FAIL")
    site.job(4, User="ben")
    assert subjects(site.mails_at(MONDAY + 3 * HOUR)) == ["Job 4"]


def test_nothing_is_sent_for_history_or_for_a_time_when_we_were_down(site):
    site.job(1, start=MONDAY - 3 * HOUR)
    assert site.mails_at(MONDAY + HOUR) == {}
    site.job(2)
    site.advance(MONDAY + 9 * HOUR)
    Watch.objects.update(until=MONDAY + HOUR)
    sending.on_schedule()
    assert site.mailbox.messages == []


def test_a_refused_report_is_tried_again_and_holds_up_no_other(site):
    site.job(1, use=0)
    site.job(2, User="ben")
    site.mailbox.refuses = lambda message: message["To"] == "ana@example.org"
    with pytest.raises(UserError, match="not accepted"):
        site.mails_at(MONDAY + 3 * HOUR)
    assert site.mailbox.recipients == ["ben@example.org"]
    site.mailbox.refuses = lambda message: False
    assert subjects(site.mails_at(MONDAY + 4 * HOUR)) == ["Job 1"]


@pytest.mark.django_db(transaction=True)
def test_workers_at_once_send_each_report_once_within_the_cap(site):
    if connection.vendor == "sqlite":
        pytest.skip("the tests' SQLite is in memory, where threads do not wait for each other")
    for job_id in range(1, 6):
        site.job(job_id)
    site.advance(MONDAY + 3 * HOUR)

    def work(_):
        try:
            sending.on_schedule()
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))
    assert len(site.mailbox.subjects) == len(set(site.mailbox.subjects)) == 3


def test_the_link_unsubscribes_without_sign_in_but_not_when_merely_opened(site):
    site.job(1)
    (message,) = site.mails_at(MONDAY + 3 * HOUR).values()
    url = re.search(r"Unsubscribe: (\S+)", text_of(message))[1]
    assert message["List-Unsubscribe"].strip() == f"<{url}>"
    stranger = Client(enforce_csrf_checks=True)
    assert stranger.get(url).status_code == 200
    assert stranger.post(url + "x", {"stop": "report"}).status_code == 404
    assert Subscriber.objects.get().declined == []

    stranger.post(url, {"List-Unsubscribe": "One-Click"})
    site.job(2, start=MONDAY + 3 * HOUR)
    assert site.mails_at(MONDAY + 5 * HOUR) == {}
    stranger.post(url, {"start": "report"})
    assert Subscriber.objects.get().declined == []


def read_whole(start, end):
    hours = [Hour(start=hour, read_until=hour + HOUR, is_settled=True) for hour in range(start, end, HOUR)]
    Hour.objects.bulk_create(hours, ignore_conflicts=True)


def test_the_digest_gives_the_change_and_a_leader_only_their_accounts(site, settings):
    settings.NOTICES = notices.NoticeSettings(sends_digests=True)
    Grant.objects.create(user_name="lead", account="physics")
    site.job(1, start=MONDAY - 2 * DAY, use=50)
    site.job(2)
    site.job(3, use=90)
    site.job(4, User="ben", Account="arts")
    site.store()
    read_whole(MONDAY - WEEK, MONDAY + WEEK)
    assert site.mails_at(MONDAY + 8 * HOUR) == {}  # that week came before the digest was on
    assert site.mails_at(MONDAY + WEEK + 6 * HOUR) == {}

    mails = {to.partition("@")[0]: text_of(mail) for (to, _), mail in site.mails_at(MONDAY + WEEK + 8 * HOUR).items()}
    assert set(mails) == {"ana", "ben", "lead"}
    assert re.search(r"ana: 2 jobs GPU-hours: 8(\.0+)? \(up 4.0\) Utilization: 56.\d% \(up 6.\d points\)", mails["ana"])
    assert "Job 2:" in mails["ana"]
    assert "physics: 2 jobs" in mails["lead"]
    assert "ben" not in mails["lead"] and "arts" not in mails["lead"]
    assert site.mails_at(MONDAY + WEEK + 9 * HOUR) == {}


def test_an_unread_week_is_not_taken_for_one_with_no_use(site, settings):
    settings.NOTICES = notices.NoticeSettings(sends_digests=True)
    site.job(1)
    site.store()
    read_whole(MONDAY, MONDAY + WEEK)
    (message,) = site.mails_at(MONDAY + WEEK + 8 * HOUR).values()
    assert "no change is shown" in text_of(message)
    assert "(up" not in text_of(message)


def test_only_an_admin_has_the_preview_and_it_sends_nothing(site):
    site.job(1)
    site.advance(MONDAY + 3 * HOUR)
    browser = Client()
    browser.force_login(User.objects.create(username="ben"))
    assert browser.get("/mail/preview?user=ana").status_code == 403
    assert browser.get("/mail/preview/html?user=ana").status_code == 403
    User.objects.update(is_superuser=True)
    assert b"Job 1 could have saved 3.0 GPU-hours" in browser.get("/mail/preview").content
    assert b"--gres=gpu:1" in browser.get("/mail/preview/html?user=ana").content
    assert browser.get("/mail/preview?kind=spam").status_code == 400
    assert site.mailbox.messages == []


def test_anonymizing_forgets_the_subscriber_and_sends_nothing_again(site):
    site.job(1)
    assert site.mails_at(MONDAY + 3 * HOUR)
    removing.remove("ana", True, "boss")
    assert site.mails_at(MONDAY + 4 * HOUR) == {}
    assert not Subscriber.objects.exists()
