"""Removing a person. The judge of anonymizing is a search of every table for the name."""

import time
from io import StringIO

import pytest
import redis as redis_client
from django.contrib.admin.models import LogEntry as AdminLogEntry
from django.contrib.auth.models import User
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection
from django.test import Client

from gpustats.access.models import Grant, SignInAttempt, Token
from gpustats.billing import account_sync, accounts, adjustments, closing, log, refunds
from gpustats.billing.models import Delivery, LogEntry
from gpustats.ledger import lock
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.models import DayUsage, Job, Repair, State
from gpustats.ledger.scope import EVERYTHING
from gpustats.ledger.usage import rollups, totals
from gpustats.lib import mail
from gpustats.lib.cache import SharedCache
from gpustats.lib.errors import UserError
from gpustats.policy import audit, cancelling
from gpustats.removal import anonymizing
from gpustats.removal.mentions import Mentions
from jobs.associations import Listing
from jobs.models import Coordinator, Run
from jobs.record import Record
from tests.support import services, statements
from tests.support.product import HOUR
from tests.support.sacct import load, row, waiting
from tests.support.statements import MARCH

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
NAME = "zelda"
ADDRESS = "z.fitz@example.org"
SECRETS = (NAME, "thesis", "fitz")
HERS = dict(User=NAME, JobName="thesis", SubmitLine="sbatch thesis.sh", WorkDir=f"/home/{NAME}", StdOut="thesis.out")
BENS = dict(User="ben", JobName="scan", SubmitLine="sbatch scan.sh", WorkDir="/home/ben", StdOut="scan.out")
COORDINATORS = {"physics": {NAME, "ben"}}


def history():
    return [
        row(1, start=MARCH + HOUR, **HERS),
        row(2, start=MARCH + HOUR, State="REQUEUED", **HERS),
        row(2, start=MARCH + 3 * HOUR, **HERS | {"Account": "arts"}),
        row(3, start=MARCH + HOUR, **HERS | {"AllocTRES": "cpu=1", "User": NAME.title()}),
        row("7_0", 8, start=MARCH + HOUR, **HERS),
        row(4, start=MARCH + HOUR, **BENS),
    ]


def tables_with(*words):
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            text = repr(cursor.fetchall()).lower()
            if any(word in text for word in words):
                found.add(table.removeprefix("gpustats_"))
    return found


def command(*arguments):
    output = StringIO()
    call_command("person", "remove", *arguments, stdout=output)
    return output.getvalue()


def browser_of(name, **fields):
    client = Client()
    client.force_login(User.objects.get_or_create(username=name, defaults=fields)[0])
    return client


def token(name, role, **fields):
    made = Token(name=name, role=role, **fields)
    made.set_secret()
    made.save()


def import_coordinators():
    account_sync.store(Listing(coordinators=COORDINATORS), "tester")


def usage_by_user():
    lines = totals.usage(EVERYTHING, JobFilter(), "user")
    return {user: (line.amounts.allocated, line.amounts.cost) for user, line in lines.items()}


@pytest.fixture
def site():
    """Leaves her name wherever the product can."""
    User.objects.create_superuser("boss", password="x")
    statements.price("2.50")
    load(*history())
    hers = browser_of(NAME, is_superuser=True, email=ADDRESS, first_name="Zelda", last_name="Fitzgerald")
    hers.post("/admin/access/grant/add/", {"user_name": NAME, "account": "physics"})
    token(NAME, "user", purpose="thesis laptop")
    token(NAME, "viewer")
    SignInAttempt.objects.create(name=NAME, address="192.0.2.1")
    import_coordinators()
    accounts.set_details("physics", "", [ADDRESS, "office@example.org"], NAME)
    adjustments.adjust("physics", "-1.00", "For Zelda Fitzgerald's lost day", NAME)
    refunds.refund(Job.objects.filter(raw_id="1"), f"{NAME} got a bad card", "boss")
    closing.close("2025-03", NAME + log.COMMAND_LINE_SUFFIX, True)
    Delivery.objects.create(key="statement 2025-03 physics", recipient=ADDRESS, time=0)
    Repair.objects.create(card="GPU-1", time=0, by=NAME, note=f"Reported by {NAME}.")
    audit.entry(Run.objects.get(job_id="1"), "first", "email", actor=NAME, detail=f"To {ADDRESS}: idle").save()
    with lock.writing():
        State.objects.update(horizon=MARCH + 72 * HOUR)
    rollups.catch_up()
    return hers


def test_no_table_keeps_the_name_and_no_amount_changes(site):
    assert tables_with(*SECRETS) >= {
        "run", "job", "day_usage", "token", "grant", "sign_in_attempt", "slurm_coordinator", "account_details",
        "adjustment", "refunded_charge", "statement", "statement_line", "statement_charge", "billing_log", "delivery",
        "repair", "idle_action", "auth_user", "django_admin_log",
    }  # fmt: skip
    usage = usage_by_user()
    billed = statements.totals("2025-03"), statements.amounts("2025-03")
    cache.set("names", NAME)

    command(NAME, "--anonymize")

    assert tables_with(*SECRETS) == set()
    assert cache.get("names") is None
    pseudonym = Job.objects.get(raw_id="1").user
    rollups.catch_up()
    assert DayUsage.objects.filter(key=pseudonym).exists()
    assert usage_by_user() == {pseudonym: usage[NAME], "ben": usage["ben"]}
    assert (statements.totals("2025-03"), statements.amounts("2025-03")) == billed
    assert statements.corrections("2025-04") == []
    assert Run.objects.get(job_id="4").work_dir == "/home/ben"
    assert accounts.recipients("physics") == ["office@example.org"]
    assert AdminLogEntry.objects.get().object_repr == f"{pseudonym} sees physics"
    assert LogEntry.objects.latest("id").detail == f"{pseudonym}: 3 jobs"
    with pytest.raises(UserError, match="no valid address"):
        mail.address_of(pseudonym)


def test_later_records_do_not_bring_the_name_back(site, settings):
    load(waiting(7, "1-3", start=MARCH + HOUR, **HERS))
    command(NAME, "--anonymize")
    settings.SECRET_KEY = "another"
    usage, runs = usage_by_user(), Run.objects.count()
    load(*history())
    assert (usage_by_user(), Run.objects.count()) == (usage, runs)

    later = int(time.time()) + 120
    load(row(1, start=MARCH + HOUR, **HERS | {"User": ""}))
    load(row(9, start=MARCH - 90 * HOUR, **HERS))  # never stored before
    load(row("7_1", 10, start=later, seconds=1, Submit=MARCH + HOUR - 60, **HERS))
    load(row(2, start=later, seconds=1, **HERS))  # requeued
    load(row(11, start=later, seconds=1, **HERS), row(11, start=MARCH, State="REQUEUED", **HERS))
    import_coordinators()
    assert tables_with(*SECRETS) == set()
    assert len(usage_by_user()) == 2


def test_the_next_person_of_that_name_is_somebody_else(site):
    command(NAME, "--anonymize")
    load(row(20, start=int(time.time()) + 120, seconds=1, **HERS))
    import_coordinators()
    assert list(Job.objects.filter(user=NAME).values_list("raw_id", "name")) == [("20", "thesis")]
    assert Coordinator.objects.filter(user=NAME).exists()

    command(NAME, "--anonymize")
    load(*history())
    assert Job.objects.get(raw_id="20").user != Job.objects.get(raw_id="1").user
    assert tables_with(*SECRETS) == set()


def test_removal_alone_ends_access_and_keeps_the_jobs(site):
    before = tables_with(NAME)
    assert "Grant: zelda sees physics" in command(NAME, "--anonymize", "--dry-run")
    assert tables_with(NAME) == before

    output = command(NAME)
    assert "The name stays on 3 jobs" in output
    assert f"{ADDRESS} stays a contact of physics" in output
    assert "coordinator of physics" in output
    assert site.get("/admin/").status_code == 302
    assert {each.status for each in Token.objects.all()} == {"revoked"}
    assert not Grant.objects.exists()
    assert Job.objects.filter(user=NAME, name="thesis").count() == 3

    command(NAME, "--anonymize")
    assert tables_with(NAME, "thesis") == set()


def test_a_failure_changes_nothing(site, monkeypatch):
    before = tables_with(NAME)
    monkeypatch.setattr(anonymizing, "_in_text", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(NAME, "--anonymize")
    assert tables_with(NAME) == before
    assert site.get("/admin/").status_code == 200


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "printable"), ("a\0", "printable"), ("BEN", "letter case"), ("boss", "no admin"), ("removed:1", "already")],
)
def test_refusals(name, cause):
    User.objects.create_superuser("boss", password="x")
    load(row(4, **BENS), row(5, **BENS | {"User": ""}))
    with pytest.raises(UserError, match=cause):
        command(name, "--anonymize")
    assert Job.objects.filter(name="scan").count() == 2


def test_an_account_of_the_same_name_keeps_its_trail():
    load(row(1, Account=NAME, **HERS))
    adjustments.adjust(NAME, "1", "Late fee", NAME)
    assert "The Slurm account zelda keeps its name" in command(NAME, "--anonymize")
    entry = LogEntry.objects.get(action="adjustment")
    assert entry.actor == Job.objects.get().user
    assert entry.detail.startswith("zelda: 1.00")


@pytest.mark.parametrize(
    ("word", "text", "replaced"),
    [
        ("ana", "Ana's job, /home/ana/x, to ana@example.org.", "X's job, /home/X/x, to X."),
        ("ana", "banana ana-lab ana.b b.ana ana_2 bo@ana.org", "banana ana-lab ana.b b.ana ana_2 bo@ana.org"),
        ("1200", "1200: 1200.50 -1200.00", "X: 1200.50 -1200.00"),
        ("a.b", "a.b axb", "X axb"),
    ],
)
def test_only_whole_names_are_mentions(word, text, replaced):
    assert Mentions([word], "X").pattern.sub("X", text) == replaced


def test_a_running_job_can_still_be_cancelled():
    load(row(1, **HERS))
    command(NAME, "--anonymize")
    run = Run.objects.get()
    assert cancelling._is_same_run(run, Record(user=NAME, submit=run.submit, start=run.start))


def test_admin_shows_what_will_happen_and_then_does_it(site):
    page = "/admin/remove-person/"
    asked = {"name": NAME, "anonymize": "on"}
    assert browser_of("ben").post(page, asked, follow=True).status_code == 403
    assert "yourself" in site.post(page, asked).text
    boss = browser_of("boss")
    assert page in boss.get("/admin/auth/user/").text
    assert boss.get(page, {"name": "nobody"}).status_code == 400
    assert "cannot be undone" in boss.get(page, asked).text
    assert Job.objects.filter(user=NAME).exists()

    assert "Removed zelda" in boss.post(page, asked, follow=True).text
    assert tables_with(*SECRETS) == set()
    assert AdminLogEntry.objects.latest("id").user.username == "boss"
    assert boss.post(page, asked).status_code == 400


def test_redis_loses_what_is_cached_and_keeps_its_queue(settings, tmp_path):
    with services.redis() as url, redis_client.Redis.from_url(url) as client:
        settings.REDIS_URL = url
        shared = SharedCache(str(tmp_path), {"KEY_PREFIX": "gpustats"})
        client.lpush("celery", "task")
        shared.redis.set("names", NAME)
        shared.clear()
        assert client.keys() == [b"celery"]
