"""Statements through the API and the commands, and who sees what."""

import csv
import io
import json

import pytest
from django.core.management import call_command
from django.test import Client

from gpustats.access.models import Grant, Token
from gpustats.billing import adjustments
from gpustats.lib.errors import UserError
from jobs.models import Account
from tests.support.product import expect
from tests.support.statements import MARCH, close, price, run

pytestmark = [pytest.mark.both_databases, pytest.mark.django_db]
PARENTS = {"science": "root", "physics": "science", "optics": "physics", "vision": "science", "arts": "root"}
MARCH_URL = "/api/v1/statements/2025-03"


@pytest.fixture(params=["open", "closed"])
def state(request, db):
    """March, in which optics pays 10.00 less a credit of 1.25, and vision 50.00 and has time of unknown size."""
    Account.objects.bulk_create(Account(name=name, parent=parent, cluster="hpc") for name, parent in PARENTS.items())
    price("2.5")
    run(1, MARCH, 4, account="optics", name="=cmd()")
    run(2, MARCH, 20, account="vision")
    run(3, MARCH, 1, account="vision", tres="gres/shard=1")
    adjustments.adjust("optics", "-1.25", "=goodwill", "tester")
    if request.param == "closed":
        close("2025-03", force=True)
    return request.param


def client_of(name, role, *accounts):
    Grant.objects.bulk_create(Grant(user_name=name, account=account) for account in accounts)
    token = Token(name=name, role=role)
    secret = token.set_secret()
    token.save()
    return Client(headers={"Authorization": f"Bearer {secret}"})


def tree_of(statement):
    return [(row["account"], row["parent"], row["total"], row["totalWithChildren"]) for row in statement["accounts"]]


def table_of(reply):
    return list(csv.DictReader(io.StringIO(reply.getvalue().decode())))


def test_departments_add_up_the_accounts_below_them(state):
    viewer = client_of("finance", "viewer")
    statement = viewer.get(MARCH_URL).json()
    expect(statement, state=state, total="58.75", currency="USD", start="2025-03-01T00:00:00Z", timeZone="UTC")
    assert tree_of(statement) == [
        ("root", None, "0.00", "58.75"),
        ("science", "root", "0.00", "58.75"),
        ("physics", "science", "0.00", "8.75"),
        ("optics", "physics", "8.75", "8.75"),
        ("vision", "science", "50.00", "50.00"),
    ]
    expect(viewer.get(f"{MARCH_URL}?account=physics").json(), total="8.75", leftOut=[])


def test_a_leader_sees_only_granted_accounts_in_every_total(state):
    leader = client_of("ben", "user", "science", "optics")
    statement = leader.get(MARCH_URL).json()
    expect(statement, total="8.75", leftOut=[])
    assert tree_of(statement) == [("science", None, "0.00", "8.75"), ("optics", None, "8.75", "8.75")]
    expect(leader.get("/api/v1/statements").json()["results"][-1], month="2025-03", state=state, total="8.75")
    assert [job["displayId"] for job in leader.get(f"{MARCH_URL}/jobs?kind=all").json()["results"]] == ["1"]


def test_running_jobs_in_an_account_shows_none_of_its_money(state):
    [line] = client_of("finance", "viewer").get(f"{MARCH_URL}?account=vision").json()["accounts"][0]["lines"]
    ana = client_of("ana", "user")
    expect(ana.get(f"{MARCH_URL}?account=vision").json(), total="0.00", accounts=[], leftOut=[])
    assert {row["total"] for row in ana.get("/api/v1/statements").json()["results"]} == {"0.00"}
    assert ana.get(f"{MARCH_URL}/jobs?line={line['id']}").json()["results"] == []
    assert table_of(ana.get(f"{MARCH_URL}/jobs?format=csv")) == []


def test_a_csv_has_numbers_for_credits_and_no_formula(state):
    viewer = client_of("finance", "viewer")
    reply = viewer.get(f"{MARCH_URL}?format=csv&account=optics")
    assert "statement-2025-03-optics.csv" in reply["Content-Disposition"]
    usage, credit = table_of(reply)
    assert list(usage.items())[:3] == [("Billed GPU-hours", "4"), ("Rate per GPU-hour", "2.50"), ("Amount", "10.00")]
    expect(credit, Amount="-1.25", Description="'=goodwill", Kind="adjustment", State=state)
    jobs = table_of(viewer.get(f"{MARCH_URL}/jobs?format=csv&limit=1"))
    assert [(job["Job name"], job["Amount"]) for job in jobs] == [("'=cmd()", "10.00"), ("", "50.00")]


def test_jobs_come_in_pages(state):
    viewer = client_of("finance", "viewer")
    first = viewer.get(f"{MARCH_URL}/jobs?limit=1").json()
    second = viewer.get(first["next"]).json()
    expect(first["results"][0], displayId="1", userName="ana", gpuHours=4, rate="2.50", basis="allocated")
    assert (second["results"][0]["displayId"], second["next"]) == ("2", None)


def test_what_is_no_month_is_refused():
    viewer = client_of("finance", "viewer")
    for path in ("2025-13", "march/jobs", "9999-12/jobs?format=csv", "2025-03/jobs?cursor=-1"):
        assert viewer.get(f"/api/v1/statements/{path}").status_code == 400
    assert [viewer.get(f"/api/v1/statements/{month}").json()["total"] for month in ("1970-01", "2199-12")] == [
        "0.00"
    ] * 2


def test_the_commands_show_what_the_api_does(state, capsys):
    def said(*arguments):
        call_command(*arguments)
        return capsys.readouterr().out

    viewer = client_of("finance", "viewer")
    assert json.loads(said("statement", "show", "2025-03", "--json")) == viewer.get(MARCH_URL).json()
    assert said("statement", "show", "2025-03", "--csv") == viewer.get(f"{MARCH_URL}?format=csv").getvalue().decode()
    shown = said("statement", "show", "2025-03")
    assert "Total: 58.75 USD" in shown and "unknown size" in shown
    assert ("In the way of closing" in shown) == (state == "open")
    assert said("statement", "list").split()[-4:] == ["2025-03", state, "58.75", "USD"]
    assert said("adjust", "--job", "2", "--reason", "faulty node").startswith("vision: -50.00 USD")
    with pytest.raises(UserError, match="no account 'optic'"):
        said("statement", "show", "2025-03", "--account", "optic")
    with pytest.raises(UserError, match="needs --amount"):
        said("adjust", "--account", "optics", "--reason", "why")
