"""Departments, leaders of branches, and the pages of accounts. It is the start of 11 March 2026."""

import io
import time
from datetime import date

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from gpustats.access.callers import Caller, visible_jobs
from gpustats.access.models import Grant
from gpustats.billing.accounts import recipients
from gpustats.billing.models import Budget, LogEntry
from gpustats.ledger.models import Price
from gpustats.ledger.usage import rollups
from jobs import accounts
from jobs.models import Coordinator
from tests.support.accounts import march, plant, set_budget, spend

pytestmark = pytest.mark.both_databases
NEW_BUDGET = {"action": "set-budget", "limit": 50, "unit": "gpuHours", "first_day": "2026-03-01"}


@pytest.fixture(autouse=True)
def site(db, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: march(11))
    plant()
    Price.objects.create(per_gpu_hour="2", since=date(2026, 1, 1))
    spend("1", "physics", 2, 30, user="ana")
    spend("2", "physics", 4, 1, user="ben", state="REQUEUED")
    spend("2", "vision", 5, 9, user="ben")
    spend("3", "arts", 5, 7, user="cai")
    spend("4", "stray", 5, 3, user="cai")


def departments(client):
    rows = client.get("/api/v1/usage?by=department&from=2026-03-01").json()["results"]
    return {row["key"]: (row["jobs"], row["allocatedGpuHours"]) for row in rows}


def seen_by(name):
    return sorted(visible_jobs(Caller(name, "user")).values_list("raw_id", flat=True))


@pytest.mark.parametrize("is_rolled_up", [False, True])
def test_usage_rolls_up_by_department_and_counts_nothing_twice(signed_in, is_rolled_up):
    if is_rolled_up:
        rollups.catch_up()
    assert departments(signed_in("viewer")) == {"science": (2, 40), "arts": (1, 7), "stray": (1, 3)}
    assert departments(signed_in("ben")) == {"science": (1, 10)}
    page = signed_in("viewer").get("/usage?by=department&from=2026-03-01")
    assert page.context["total"]["jobs"] == 4
    assert "account=physics&account=vision" in page.context["rows"][0]["url"]


def test_a_grant_reaches_below_only_if_it_says_so():
    Grant.objects.create(user_name="dean", account="science")
    assert seen_by("dean") == []
    Grant.objects.update(includes_below=True)
    assert seen_by("dean") == ["1", "2"]
    plant(physics="arts")
    assert seen_by("dean") == ["2"]


def test_coordinators_lead_only_where_the_site_says_so(settings):
    Coordinator.objects.create(user="dean", account="science")
    assert seen_by("dean") == []
    settings.COORDINATORS_LEAD = True
    assert seen_by("dean") == ["1", "2"]


def test_a_leader_of_thousands_of_accounts(signed_in):
    plant(**{f"group{number}": "science" for number in range(3000)})
    Grant.objects.create(user_name="dean", account="science", includes_below=True)
    assert signed_in("dean").get("/accounts?page=2").context["page"].paginator.count == 3003


def test_the_tree_shows_each_caller_their_part(signed_in):
    def tree(name):
        page = signed_in(name).get("/accounts").context["page"]
        return [(row.name, row.depth, row.with_below.gpu_hours) for row in page]

    Grant.objects.bulk_create(Grant(user_name="lea", account=account) for account in ("science", "vision"))
    set_budget("science", 50)
    assert tree("viewer") == [
        ("root", 0, 47),
        ("arts", 1, 7),
        ("science", 1, 40),
        ("physics", 2, 31),
        ("vision", 2, 9),
        ("stray", 0, 3),
    ]
    assert tree("lea") == [("science", 0, 9), ("vision", 1, 9)]
    assert tree("ana") == []
    assert "80.0%" in signed_in("viewer").get("/accounts/science").text
    leaders_page = signed_in("lea").get("/accounts/science").text
    assert "18.00" in leaders_page and "80.0%" not in leaders_page and "physics" not in leaders_page
    assert signed_in("lea").get("/accounts/physics").status_code == 404
    assert signed_in("admin").get("/accounts/none%00such").status_code == 404


def test_an_admin_edits_and_what_was_typed_survives_an_error(signed_in):
    admin = signed_in("admin")
    details = {"action": "details", "cost_centre": "CC-7", "contacts": "pi@example.org; oops"}
    refusal = admin.post("/accounts/science", details)
    assert refusal.status_code == 400 and 'value="CC-7"' in refusal.text and "not a mail address" in refusal.text
    admin.post("/accounts/science", details | {"contacts": "pi@example.org; PI@example.org"})
    assert recipients("science") == ["pi@example.org"]
    assert admin.post("/accounts/science", NEW_BUDGET).status_code == 400
    admin.post("/accounts/science", NEW_BUDGET | {"last_day": "2026-03-31"})
    admin.post("/accounts/science", {"action": "delete-budget", "id": Budget.objects.get().id})
    actions = LogEntry.objects.filter(actor="admin").order_by("id").values_list("action", flat=True)
    assert list(actions) == ["account set", "budget set", "budget delete"]


def test_an_account_links_to_the_statements_that_have_it(signed_in, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: march(31) + 5 * 86_400)
    call_command("statement", "close", "2026-03", "--force", stdout=io.StringIO())
    assert signed_in("viewer").get("/accounts/science").context["closed_months"] == ["2026-03"]
    Grant.objects.create(user_name="lea", account="science")
    assert signed_in("lea").get("/accounts/science").context["closed_months"] == []


def test_an_admin_imports_a_file(signed_in):
    def send(content):
        return signed_in("admin").post("/accounts", {"file": SimpleUploadedFile("tree.txt", content)}, follow=True)

    assert "which account is under which" in send(b"Cluster|Account|User\nhpc|stray|\n").text
    assert "below itself" in send(b"Account|ParentName\nstray|arts\narts|stray\n").text
    assert "New: stray." in send(b"Account|ParentName\nstray|arts\n").text
    assert accounts.load().parent_of("stray") == "arts"


@pytest.mark.parametrize("name", ["viewer", "lea"])
def test_nobody_else_changes_anything(signed_in, name):
    Grant.objects.create(user_name="lea", account="science", includes_below=True)
    assert signed_in(name).post("/accounts/science", NEW_BUDGET | {"last_day": "2026-03-31"}).status_code == 403
    assert signed_in(name).post("/accounts", {}).status_code == 403


def test_budgets_are_in_metrics_and_csv(signed_in):
    set_budget("science", 100, "money")
    admin = signed_in("admin")
    labels = '{account="science",first_day="2026-03-01",last_day="2026-03-31",unit="USD"}'
    assert f"gpustats_budget_used_ratio{labels} 0.8\n" in admin.get("/metrics").text
    set_budget("science", 160, "money")
    assert f"gpustats_budget_used_ratio{labels} 0.5\n" in admin.get("/metrics").text
    assert b"science,USD,160.00,80.00,50,2026-03-21," in admin.get("/api/v1/budgets?format=csv").getvalue()
