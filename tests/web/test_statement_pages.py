"""The pages of statements, adjustments and refunds, and the mail."""

import csv
import html
import io
import re
from datetime import UTC, date, datetime

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.billing import account_sync, accounts, adjustments, closing
from gpustats.billing.models import Adjustment, LogEntry, Statement
from gpustats.config.mail import MailSettings
from gpustats.ledger.models import Job, Price
from gpustats.lib.errors import UserError
from gpustats.web.views import month_end
from gpustats.web.views import statements as statement_views
from jobs.associations import Listing
from tests.policy.site import smtp
from tests.support import ledger
from tests.support.product import HOUR

pytestmark = pytest.mark.both_databases
MARCH = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp())
DAY = 24 * HOUR


def run(raw_id, day, hours, account, node="n1", **fields):
    ledger.record(raw_id, MARCH + day * DAY, MARCH + day * DAY + hours * HOUR, node, account=account, **fields)


@pytest.fixture
def march(db):
    """At 2.50 an hour: physics 60.00 and biology 30.00, both in science, and arts 5.00."""
    Price.objects.create(per_gpu_hour="2.50", since=date(2025, 1, 1))
    run("1", 1, 24, "physics")
    run("2", 3, 8, "biology", "n2", user="boris")
    run("3", 5, 4, "biology", "n3", user="boris")
    run("4", 7, 2, "arts", "n2")
    account_sync.store(Listing({("hpc", name): "science" for name in ("physics", "biology")}), "tester")
    accounts.set_details("biology", "CC-<7>", ["lab@example.org", "pi@example.org"], "tester")


@pytest.fixture
def admin(signed_in):
    return signed_in("admin")


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", reply.text)).split())


def hidden(reply):
    """The hidden fields that a browser would send back."""
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.text))


def link(reply, text):
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{text}', reply.text)[1])


def entered():
    return list(Adjustment.objects.order_by("id").values_list("account", "cents"))


def test_billing_is_in_the_menu_only_if_it_has_something(signed_in):
    def who_has_it():
        return {
            name for name in ("admin", "viewer", "leader", "ana") if ">Billing<" in signed_in(name).get("/jobs").text
        }

    assert who_has_it() == {"admin"}
    assert "How to begin" in words(signed_in("admin").get("/statements"))
    Price.objects.create(per_gpu_hour="1", since=date(2025, 1, 1))
    assert who_has_it() == {"admin", "viewer", "leader"}


def test_a_statement_has_what_finance_needs_and_leads_to_its_jobs(march, admin):
    assert "This is not a bill" in words(admin.get("/statements/2025-03?account=biology"))
    closing.close("2025-03", "tester")
    run("5", 9, 2, "biology")
    run("6", 40, 1, "biology")
    adjustments.adjust("biology", "-1.25", "goodwill", "tester")
    assert "biology goodwill -1.25 USD" in words(admin.get("/statements"))
    closing.close("2025-04", "tester")
    assert "goodwill" not in words(admin.get("/statements"))

    page = admin.get("/statements/2025-04?account=biology")
    text = words(page)
    assert "Cost centre CC-<7> Part of science Period 2025-04-01 to 2025-04-30 (UTC) Currency USD" in text
    assert "1 1.0000 2.50 2.50 Corrections Correction for 2025-03: 1 job changed 1 2.0000 2.50 5.00" in text
    assert "Adjustments goodwill -1.25 Total of biology in USD 6.25" in text and "not a bill" not in text
    jobs = admin.get(link(page, "Correction for"))
    assert "5 ana 2025-03-10 00:00:00 2025-03-10 02:00:00 – Allocated 2.0000 2.50 5.00" in words(jobs)
    assert link(jobs, "5<") == f"/jobs/{Job.objects.get(raw_id='5').id}"
    for source, label, amounts in [(page, "Lines as", ["2.50", "5.00", "-1.25"]), (jobs, "Download", ["5.00"])]:
        table = admin.get(link(source, label)).getvalue().decode("utf-8-sig")
        assert [row["Amount"] for row in csv.DictReader(io.StringIO(table))] == amounts


def test_a_closed_period_keeps_its_zone(march, admin, settings):
    closing.close("2025-03", "tester")
    settings.TIME_ZONE = "Europe/Oslo"
    assert "2025-03-01 to 2025-03-31 (UTC)" in words(admin.get("/statements/2025-03"))
    assert "2025-04-01 02:00 to 2025-05-01 00:00 (Europe/Oslo)" in words(admin.get("/statements/2025-04"))


def test_departments_roll_up_and_a_leader_sees_only_their_accounts(march, signed_in):
    closing.close("2025-03", "tester")
    adjustments.adjust("physics", "7.77", "extra", "tester")
    department = words(signed_in("viewer").get("/statements/2025-03?account=science"))
    assert "science 90.00 biology CC-<7> 30.00 30.00 physics 60.00 60.00 Total in USD 90.00" in department
    leader = signed_in("leader")
    for path in ("", "/2025-03", "/2025-03?account=biology", "/2025-03/jobs"):
        text = words(leader.get(f"/statements{path}"))
        assert re.search(r"\b[23]0\.00", text) and not re.search(r"physics|science|arts|[69][05]\.00|7\.77", text), path
    for account in ("physics", "science", "nonsense"):
        assert leader.get(f"/statements/2025-03?account={account}").status_code == 404
    assert signed_in("boris").get("/statements/2025-03?account=biology").status_code == 403


@pytest.mark.parametrize("name", ["viewer", "leader"])
def test_only_admins_change_anything(march, admin, signed_in, name):
    for path in ("adjust", "refund?node=n2", "2025-03/close"):
        form = hidden(admin.get(f"/statements/{path}")) | {"account": "biology", "amount": "-1", "reason": "why"}
        assert signed_in(name).post(f"/statements/{path}", form).status_code == 403
    assert signed_in(name).post("/statements/2025-03/mail").status_code == 403
    assert (entered(), Statement.objects.count()) == ([], 0)


def test_a_closed_months_pages_read_no_more_than_a_page_of_its_jobs(march, admin, monkeypatch):
    closing.close("2025-03", "tester")
    with CaptureQueriesContext(connection) as queries:
        assert "95.00" in admin.get("/statements/2025-03").text
        page = admin.get("/statements/2025-03?account=biology")
    assert not [query for query in queries if re.search("statement_charge|gpustats_(job|hold)", query["sql"])]
    monkeypatch.setattr(statement_views, "JOBS_PER_PAGE", 1)
    first = admin.get(link(page, "Its jobs"))
    second = admin.get("/statements/2025-03/jobs" + link(first, "Next"))
    assert [[job["amount"] for job in reply.context["jobs"]] for reply in (first, second)] == [["20.00"], ["10.00"]]
    assert ">Next<" not in second.text


def test_closing_refuses_a_total_that_was_not_shown(march, admin):
    shown = admin.get("/statements/2025-03/close")
    assert "Closing is permanent" in words(shown)
    run("5", 9, 2, "arts")
    refused = admin.post("/statements/2025-03/close", hidden(shown))
    assert "The total is now 100.00 USD, so nothing was closed" in words(refused)
    assert admin.post("/statements/2025-03/close").status_code == 409
    assert not Statement.objects.exists()
    assert "March 2025 is closed" in words(admin.post("/statements/2025-03/close", hidden(refused), follow=True))
    assert "already closed" in words(admin.post("/statements/2025-03/close", hidden(refused), follow=True))
    assert Statement.objects.get().closed_by == "admin"


def test_closing_anyway_is_a_choice_that_the_statement_records(march, admin):
    run("5", 9, 2, "arts", tres="gres/shard=1")
    assert "GPUSTATS_GRES_FRACTIONS" in admin.get("/statements/2025-03").text
    form = hidden(admin.get("/statements/2025-03/close"))
    assert admin.post("/statements/2025-03/close", form).status_code == 409
    admin.post("/statements/2025-03/close", form | {"force": "on"})
    assert "unknown size" in words(admin.get("/statements/2025-03?account=arts"))
    assert "unknown size" not in words(admin.get("/statements/2025-03?account=physics"))


def test_an_adjustment_is_checked_and_sent_twice_counts_once(march, admin):
    form = hidden(admin.get("/statements/adjust"))
    refused = admin.post("/statements/adjust", form | {"account": "fysics", "amount": "1,50", "reason": "-"})
    assert set(refused.context["form"].errors) == {"account", "amount", "reason"} and 'value="1,50"' in refused.text
    typed = {"account": "physics", "amount": "-1.50", "reason": "goodwill"}
    for _ in range(2):
        admin.post("/statements/adjust", form | typed)
    assert entered() == [("physics", -150)]
    admin.post("/statements/adjust", hidden(admin.get("/statements/adjust")) | typed)
    assert entered() == [("physics", -150)] * 2


def test_the_list_refunds_what_its_filter_found_once(march, admin):
    assert "Refund" not in admin.get("/jobs").text
    url = link(admin.get("/jobs?node=n2&from=2025-03-01&to=2025-03-31"), "Refund")
    shown = admin.get(url)
    assert "credits 25.00 USD" in words(shown)
    assert admin.post(url, hidden(shown) | {"reason": ""}).status_code == 400
    admin.post(url, hidden(shown) | {"reason": "faulty node"})
    assert "2 jobs already refunded" in words(admin.post(url, hidden(shown) | {"reason": "faulty node"}))
    assert entered() == [("arts", -500), ("biology", -2000)]


def test_a_refund_is_refused_if_its_jobs_changed_though_its_total_did_not(march, admin):
    url = "/statements/refund?node=n2"
    form = hidden(admin.get(url)) | {"reason": "faulty node"}
    run("4", 7, 2, "physics", "n2")
    refused = admin.post(url, form)
    assert "nothing was refunded" in words(refused) and 'value="faulty node"' in refused.text
    assert entered() == []


def test_a_job_or_a_list_of_jobs_can_be_refunded(march, admin):
    first, second, third = Job.objects.order_by("raw_id").values_list("id", flat=True)[:3]
    url = link(admin.get(f"/jobs/{first}"), "Refund")
    admin.post(url, hidden(admin.get(url)) | {"reason": "bad card"})
    shown = admin.post("/statements/refund", {"ids": f"{first},{second},{third}"})
    assert "Refund 2 jobs?" in words(shown) and "1 job already refunded" in words(shown)
    admin.post("/statements/refund", hidden(shown) | {"reason": "bad card"})
    assert entered() == [("physics", -6000), ("biology", -3000)]


@pytest.mark.parametrize(
    "path",
    [
        "refund",
        "refund?ids=",
        "refund?ids=1;2",
        "refund?user=ana&nodes=n2",
        "refund?from=soon",
        "2025-13",
        "x/close",
        "x/mail",
    ],
)
def test_a_mistake_in_an_address_is_refused(march, admin, path):
    assert admin.get(f"/statements/{path}").status_code == 400


@pytest.fixture
def mailbox(settings):
    with smtp() as started:
        settings.MAIL = MailSettings(started.url, "hpc@example.org")
        yield started


def test_each_contact_gets_a_closed_statement_once(march, mailbox, admin, settings, capsys):
    settings.SITE_URL = "http://hpc.example.org"
    with pytest.raises(UserError, match="not closed"):
        call_command("statement", "mail", "2025-03")
    closing.close("2025-03", "tester")
    mailbox.refuses = lambda message: message["To"] == "pi@example.org"
    with pytest.raises(UserError, match="Some mail failed"):
        call_command("statement", "mail", "2025-03")
    printed = " ".join(capsys.readouterr().out.split())
    assert "lab@example.org sent biology pi@example.org not sent No contacts: arts, physics." in printed
    assert re.search(r"pi@example.org Failed .*Try again later", words(admin.get("/statements/2025-03/mail")))

    mailbox.refuses = lambda message: False
    accounts.set_details("biology", "", ["LAB@example.org", "pi@example.org"], "tester")
    accounts.set_details("science", "", ["dean@example.org"], "tester")
    assert "Sent 2 mails" in words(admin.post("/statements/2025-03/mail", follow=True))
    call_command("statement", "mail", "2025-03")
    assert mailbox.recipients == ["lab@example.org", "dean@example.org", "pi@example.org"]
    assert LogEntry.objects.filter(action="statement mail").count() == 2

    to_lab, to_dean, _ = mailbox.messages
    body = to_lab.get_body().get_content()
    assert to_lab["Subject"] == "GPU statement for biology, March 2025"
    assert "Total:  30.00 USD" in body and "cost centre CC-<7>" in body and "12.0000 GPU-hours at 2.50" in body
    assert "http://hpc.example.org/statements/2025-03?account=biology" in body and "physics" not in body
    (attachment,) = to_dean.iter_attachments()
    rows = csv.DictReader(io.StringIO(attachment.get_content()))
    assert attachment.get_filename() == "statement-2025-03-science.csv"
    assert [(row["Account"], row["Amount"]) for row in rows] == [("biology", "30.00"), ("physics", "60.00")]


def test_a_slow_mail_server_leaves_the_rest_for_the_next_press(march, mailbox, admin, monkeypatch):
    closing.close("2025-03", "tester")
    monkeypatch.setattr(month_end, "MAILING_SECONDS", -1)
    assert "Send 1 mail" in words(admin.post("/statements/2025-03/mail", follow=True))
    assert mailbox.recipients == ["lab@example.org"]


def test_a_jobs_page_tells_an_admin_that_it_was_refunded(march, admin):
    path = f"/jobs/{Job.objects.get(raw_id='4').id}"
    assert "Refund…" in words(admin.get(path))
    call_command("adjust", "--job", "4", "--reason", "Faulty node", stdout=io.StringIO())
    assert "Refunded" in words(admin.get(path))
    assert "Refund…" not in words(admin.get(path))


def test_a_doubt_that_holds_nothing_up_is_shown_before_the_close(march, admin):
    ledger.record("5", MARCH, None, seen_at=MARCH + HOUR)
    assert "(5) were still running" in words(admin.get("/statements/2025-03/close"))


def test_the_command_shows_time_with_no_account(march, capsys):
    run("5", 9, 2, "")
    call_command("statement", "show", "2025-03", "--account", "-")
    assert "Total: 5.00 USD" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a/b &é?#<b>", "=sum(1)", "100%", "close"])
def test_an_oddly_named_account_has_its_pages(march, admin, name):
    run("5", 9, 2, name)
    closing.close("2025-03", "tester")
    for start in ("/statements/2025-03", "/accounts"):
        links = re.findall(r'<a href="([^"]+)">([^<]+)</a>', admin.get(start).text)
        (path,) = [html.unescape(path) for path, label in links if html.unescape(label) == name]
        reply = admin.get(path)
        assert reply.status_code == 200
        assert html.escape(name) in reply.text
