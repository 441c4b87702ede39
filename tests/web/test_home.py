"""The home page. It is the start of 11 March 2026, and "leader" leads biology."""

import time
from datetime import date

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from gpustats.ledger import reviews
from gpustats.ledger.models import Price, State
from tests.support import ledger
from tests.support.accounts import march, plant, set_budget, spend
from tests.support.cluster import Run, publish
from tests.support.product import HOUR

pytestmark = pytest.mark.both_databases
NOW = march(11)
DAY = 24 * HOUR


@pytest.fixture(autouse=True)
def site(db, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    plant(biology="science")
    Price.objects.create(per_gpu_hour="2", since=date(2026, 1, 1))
    spend("1", "biology", 2, 30, user="ana")
    spend("2", "biology", 3, 10, user="ben")
    spend("3", "arts", 4, 7, user="ben")
    ledger.record("4", march(1) - HOUR, march(1) + HOUR, tres="gres/gpu=4", account="biology", user="ana")
    State.objects.update(horizon=NOW)


def run(raw_id, user="ana", **fields):
    ledger.record(raw_id, NOW - HOUR, None, user=user, account="biology", seen_at=NOW, **fields)


def wait(raw_id, user="ana", **fields):
    usual = dict(state="PENDING", reason="Resources", submit=NOW - HOUR, seen_at=NOW, req_tres="gres/gpu=1")
    ledger.record(raw_id, None, None, "", "", user=user, account="biology", **usual | fields)


def leave_idle(*raw_ids, user="ana"):
    """Stores jobs that never used their one GPU for an hour."""
    node = f"n{raw_ids[0]}"
    devices = ledger.gpus(node, len(raw_ids))
    start = march(5) + int(raw_ids[0]) * HOUR
    runs = [Run(raw_id, [device], start, start + HOUR, 0) for raw_id, device in zip(raw_ids, devices, strict=True)]
    ledger.settle(publish(runs), start, start + HOUR)
    for raw_id in raw_ids:
        ledger.record(raw_id, start, start + HOUR, node, user=user, account="biology")
    State.objects.update(horizon=NOW)
    reviews.catch_up()


def words(reply):
    assert reply.status_code == 200
    return " ".join(strip_tags(reply.content.decode()).split())


def test_a_researcher_has_their_own_month_beside_the_last(signed_in):
    page = words(signed_in("ana").get("/home"))
    assert "Allocated GPU-hours in March34.04.00 in all of February" in page
    assert "Cost68.00 USD8.00 USD in all of February" in page
    assert "Wasted GPU-hours–" in page  # nothing was measured
    assert "No GPU job is running or waiting" in page
    assert "By member" not in page


def test_a_newcomer_has_an_empty_page(signed_in):
    page = words(signed_in("new").get("/home"))
    assert "No GPU job is running or waiting" in page
    assert "Budgets" not in page


def test_waiting_jobs_say_why_and_an_array_is_one_job(signed_in):
    run("21", display_id="20_0")
    run("22", display_id="20_1")
    wait("20", display_id="20_[2-499]", reason="JobArrayTaskLimit")
    wait("30", state="REQUEUE_HOLD", reason="JobHeldUser", submit=NOW - 60, expected_start=NOW + HOUR)
    wait("40", submit=NOW - 9 * DAY, seen_at=NOW - 8 * DAY)  # Slurm no longer reports it
    wait("50", user="ben")
    page = words(signed_in("ana").get("/home"))
    assert "Running now 1 job" in page
    assert "20 · 2 tasks" in page
    assert "Waiting 2 jobs 20 · 498 tasks" in page
    assert "scontrol release 30" in page
    assert "expected 2026-03-11 01:00" in page


def test_a_leader_sees_each_member_within_the_account(signed_in):
    run("10", user="ben")
    wait("11", user="cai")
    leave_idle("12", "13")
    leader = signed_in("leader")
    members = leader.get("/home").context["month"].members
    assert [(*each[:3], each.use["allocatedGpuHours"], each.recoverable_hours) for each in members] == [
        ("ana", 0, 0, 36, pytest.approx(2, abs=0.05)),
        ("ben", 1, 0, 11, None),
        ("cai", 0, 1, None, None),
    ]
    assert leader.get("/home?user=ben").context["month"].use["cost"] == 22
    assert signed_in("ben").get("/home").context["month"].use["cost"] == 36
    assert signed_in("ana").get("/home?user=ben").context["month"].use["cost"] is None


def test_the_changes_are_those_of_the_person_shown(signed_in):
    leave_idle("12", "13")
    leave_idle("14", user="ben")
    for name, url, jobs in [("ana", "/home", 2), ("leader", "/home", 3), ("leader", "/home?user=ben", 1)]:
        (change,) = signed_in(name).get(url).context["month"].changes
        assert (change["code"], change["jobs"], round(change["gpuHours"])) == ("never-used", jobs, jobs)
    assert signed_in("admin").get("/home").context["month"].changes == []


def test_only_a_leader_gets_a_budgets_figures(signed_in):
    set_budget("biology", 53)
    set_budget("science", 777)
    set_budget("arts", 5)
    set_budget("biology", 999, first_day=date(2026, 2, 1), last_day=date(2026, 2, 28))
    page = words(signed_in("leader").get("/home"))
    assert "biology: 53 GPU-hours from 2026-03-01 to 2026-03-31 Used 44 GPU-hours (83.0%)" in page
    assert "science is within its budget" in page
    assert not any(other in page for other in ("777", "999", "arts "))
    page = words(signed_in("ana").get("/home"))
    assert "biology has used 80% or more of its budget" in page
    assert not any(figure in page for figure in ("53", "44", "83.0"))
    assert "arts has used up its budget" in words(signed_in("ben").get("/home"))


@pytest.mark.parametrize("name", ["ana", "leader"])
def test_more_jobs_and_members_take_no_more_queries(signed_in, name):
    def add(number, user):
        run(f"1{number}0", user)
        run(f"1{number}2", user, display_id=f"1{number}1_0")
        wait(f"1{number}1", user, display_id=f"1{number}1_[1-9]")
        wait(f"1{number}3", user)

    def queries():
        client.get("/home")  # fills the caches
        with CaptureQueriesContext(connection) as captured:
            assert client.get("/home").status_code == 200
        return len(captured)

    client = signed_in(name)
    set_budget("biology", 100)
    add(10, "ana")
    leave_idle("12")
    few = queries()
    for number in range(11, 23):
        add(number, "ana" if number % 2 else f"user{number}")
    leave_idle("13", "14", "15")
    assert queries() <= few


def test_a_refresh_renews_the_jobs_without_adding_up_the_month(signed_in):
    run("10")
    page = words(signed_in("ana").get("/home", headers={"HX-Request": "true"}))
    assert "Running now 1 job" in page
    assert "GPU-hours in March" not in page
