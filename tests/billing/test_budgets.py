"""Budgets: their use, their forecast and their mail. It is the start of 11 March 2026."""

import io
import time
from datetime import date

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from gpustats.access.callers import Caller
from gpustats.access.models import Grant
from gpustats.billing import budget_mail, outbox
from gpustats.billing.accounts import set_details
from gpustats.billing.models import Adjustment, Budget, LogEntry
from gpustats.config.mail import MailSettings
from gpustats.ledger.models import Price
from gpustats.ledger.usage import rollups
from gpustats.lib import mail
from gpustats.lib.errors import UserError
from gpustats.reports.budgets import budgets_shape
from gpustats.scheduling import schedule
from tests.policy.site import Mailbox, smtp
from tests.support import ledger
from tests.support.accounts import march, plant, set_budget, spend
from tests.support.cluster import Run, publish
from tests.support.product import HOUR, expect

pytestmark = pytest.mark.both_databases


@pytest.fixture(autouse=True)
def site(db, monkeypatch):
    """Science has used 40 GPU-hours in ten days: physics 30, and vision 10."""
    monkeypatch.setattr(time, "time", lambda: march(11))
    plant()
    spend("1", "physics", 2, 30)
    spend("2", "vision", 5, 10, partition="debug")
    spend("3", "arts", 5, 7)


@pytest.fixture
def mailbox(settings):
    with smtp() as box:
        settings.MAIL = MailSettings(box.url, "hpc@example.org", "example.org")
        set_details("science", "", ["office@example.org"], "test")
        yield box


def listed(name="root", role="admin"):
    return budgets_shape(Caller(name, role), None)["results"]


def budget_command(*arguments):
    said = io.StringIO()
    call_command("budget", *arguments, stdout=said, stderr=said)
    return said.getvalue()


@pytest.mark.parametrize("is_rolled_up", [False, True])
def test_a_budget_adds_up_its_branch_within_its_days(is_rolled_up):
    set_budget("science", 100)
    set_budget("science", 8, first_day=date(2026, 3, 3), last_day=date(2026, 3, 5))
    set_budget("vision", 50, first_day=date(2026, 4, 1), last_day=date(2026, 4, 30))
    if is_rolled_up:
        rollups.catch_up()
    month, spent, coming = listed()
    # At 4 hours a day, the other 60 last 15 days, and 21 more days bring 84.
    expect(month, used=40, usedPct=40, runsOutOn="2026-03-26", forecast=124, unit="gpuHours")
    expect(spent, used=10, usedPct=125, runsOutOn="2026-03-05", forecast=10)
    expect(coming, used=0, runsOutOn=None, forecast=None)


def test_hours_are_billed_hours_and_each_run_pays_for_itself():
    series = publish([Run("4", ledger.gpus("a", 2), march(6), march(6) + HOUR, 50)])
    ledger.settle(series, march(6), march(6) + 2 * HOUR)
    spend("4", "physics", 6, 2, state="REQUEUED")
    spend("4", "arts", 7, 5)
    set_budget("physics", 1000)
    expect(listed()[0], used=32, runsOutOn=None)


def test_days_are_those_of_the_sites_zone(settings):
    settings.TIME_ZONE = "America/New_York"
    set_budget("physics", 100, first_day=date(2026, 3, 1), last_day=date(2026, 3, 1))
    expect(listed()[0], used=30)


def test_money_says_what_has_no_price_and_counts_adjustments():
    set_budget("science", 70, "money")
    expect(listed()[0], used=None, usedPct=None, unpricedGpuHours=40, limit="70.00", unit="USD")
    Price.objects.create(per_gpu_hour="2.50", partition="gpu", since=date(2026, 1, 1))
    expect(listed()[0], used="75.00", unpricedGpuHours=10, runsOutOn="2026-03-02")
    credit = {"time": march(9), "cents": -2000, "currency": "USD", "charge_count": 0}
    Adjustment.objects.bulk_create([Adjustment(account=name, **credit) for name in ("vision", "arts")])
    # The pace is still 7.50 a day, so the other 15.00 last two days.
    expect(listed()[0], used="55.00", runsOutOn="2026-03-13")


def test_a_user_sees_only_budgets_of_which_they_see_everything():
    set_budget("science", 100)
    set_budget("physics", 100)
    Grant.objects.bulk_create(Grant(user_name="lea", account=account) for account in ("science", "physics"))
    assert listed("ana", "user") == []
    assert [row["account"] for row in listed("lea", "user")] == ["physics"]
    Grant.objects.update(includes_below=True)
    assert [row["account"] for row in listed("lea", "user")] == ["physics", "science"]


def test_the_command_sets_replaces_lists_and_deletes():
    days = ["--from", "2026-03-01", "--to", "2026-03-31"]
    budget_command("set", "science", "--gpu-hours", "100", *days)
    assert "in place of 100 GPU-hours" in budget_command("set", "science", "--gpu-hours", "50", *days)
    assert "used 40 GPU-hours (80.0%); runs out about 2026-03-13" in budget_command("list")
    assert "Check its spelling" in budget_command("set", "Science", "--amount", "5", *days)
    budget_command("set", "science", "--amount", "5", *days)
    with pytest.raises(UserError, match="could mean"):
        budget_command("delete", "science")
    budget_command("delete", "Science")
    budget_command("delete", str(Budget.objects.get(unit="money").id))
    assert Budget.objects.get().limit == 50
    assert LogEntry.objects.filter(action__startswith="budget", actor__endswith="(command line)").count() == 6


@pytest.mark.parametrize(
    "wrong",
    ["--amount=0", "--amount=-5", "--amount=nan", "--amount=1,5", "--amount=1e30", "--to=2026-02-28", "--to=3/4/26"],
)
def test_a_bad_budget_is_refused(wrong):
    with pytest.raises(UserError, match=wrong.partition("=")[0]):
        budget_command("set", "science", "--amount=5", "--from=2026-03-01", "--to=2026-03-31", wrong)
    assert not Budget.objects.exists()


def test_one_mail_at_80_and_one_at_100_until_the_limit_is_raised(mailbox):
    def warnings_after(limit):
        set_budget("science", limit)
        mailbox.messages.clear()
        budget_mail.on_schedule()
        budget_mail.on_schedule()
        return [subject.split()[3] for subject in mailbox.subjects]

    assert schedule.BUDGET_MAIL in schedule.tasks()
    assert warnings_after("50.01") == []
    assert warnings_after(50) == ["80%"]
    assert warnings_after(45) == []
    assert warnings_after(40) == ["100%"]
    assert warnings_after(40) == []
    assert warnings_after(48) == ["80%"]


def test_a_jump_past_both_sends_one_even_if_the_use_falls_back(mailbox):
    set_budget("science", 35)
    budget_mail.on_schedule()
    plant(vision="arts")
    budget_mail.on_schedule()
    assert mailbox.subjects == ["science has used 100% of its GPU budget"]


def test_contacts_and_leaders_are_each_told_what_they_may_see(mailbox):
    User.objects.create(username="left", is_active=False)
    for name, account, includes_below in [
        ("dean", "root", True),
        ("rector", "root", False),
        ("narrow", "science", False),
        ("office", "science", True),
        ("left", "science", True),
        ("pi", "physics", True),
    ]:
        Grant.objects.create(user_name=name, account=account, includes_below=includes_below)
    set_budget("science", 50)
    budget_mail.on_schedule()
    has_figures = [(str(sent["To"]), "40 GPU-hours (80.0%)" in sent.get_content()) for sent in mailbox.messages]
    assert has_figures == [("office@example.org", True), ("dean@example.org", True), ("narrow@example.org", False)]


def test_a_refused_mail_is_tried_again_and_holds_up_no_other(mailbox):
    set_details("science", "", ["full@example.org", "office@example.org"], "test")
    set_budget("science", 50)
    mailbox.refuses = lambda message: message["To"] == "full@example.org"
    with pytest.raises(UserError, match="not accepted"):
        budget_mail.on_schedule()
    mailbox.refuses = lambda message: False
    budget_mail.on_schedule()
    assert mailbox.recipients == ["office@example.org", "full@example.org"]


def test_a_period_long_over_gets_no_mail(mailbox):
    set_budget("science", 1, last_day=date(2026, 3, 3))
    budget_mail.on_schedule()
    assert mailbox.messages == []


def test_a_mail_that_may_have_arrived_is_not_sent_again(settings, monkeypatch):
    async def take_and_hang_up(box, server, session, envelope):
        box.recipients += envelope.rcpt_tos
        server.transport.abort()
        return "250 OK"

    monkeypatch.setattr(Mailbox, "handle_DATA", take_and_hang_up)
    with smtp() as box:
        settings.MAIL = MailSettings(box.url, "hpc@example.org")
        with pytest.raises(mail.MaybeSent):
            outbox.send_once("key", "ana@example.org", "Hello", "Hello")
        assert not outbox.send_once("key", "ana@example.org", "Hello", "Hello")
    assert box.recipients == ["ana@example.org"]


def test_html_and_attachments_travel_as_seven_bits(mailbox):
    outbox.send_once("key", "ana@example.org", "Hello", "Hello", "<p>Köln</p>", [mail.Attachment("a.csv", "größe")])
    (message,) = mailbox.messages
    (attachment,) = message.iter_attachments()
    assert message.as_bytes().isascii()
    assert (message.get_body().get_content(), attachment.get_content()) == ("<p>Köln</p>", "größe")
