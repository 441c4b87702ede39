"""A job that was requeued into another account: each leader sees the runs that their account pays for."""

import importlib
import time
from datetime import date

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpustats.access.callers import Caller
from gpustats.access.models import Grant
from gpustats.ledger import job_table, reviews
from gpustats.ledger.models import Job, Price, State
from gpustats.ledger.scope import Scope
from gpustats.ledger.usage.grouping import KEYS
from gpustats.reports import metrics, node_detail
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR, expect, iso

pytestmark = pytest.mark.both_databases


def store_moved_job():
    """Job 5 idled for an hour on `early` for vision, and has now worked for two on `late` for arts."""
    now = int(time.time()) // 60 * 60
    first = Run("5", ledger.gpus("early"), now - 4 * HOUR, now - 3 * HOUR, 0)
    second = Run("5", ledger.gpus("late", 2), now - 2 * HOUR, now, 90)
    ledger.settle(publish([first, second]), first.start, now, overwrite=True)
    State.objects.update(horizon=now)
    ledger.record("5", first.start, first.end, "early", account="vision", partition="small", state="REQUEUED")
    ledger.record("5", second.start, None, "late", "gres/gpu=2", account="arts", partition="large", seen_at=now)
    reviews.catch_up()
    Price.objects.create(per_gpu_hour=3, since=date(2020, 1, 1))
    for name, account in [("vera", "vision"), ("arturo", "arts"), ("dean", "vision"), ("dean", "arts")]:
        Grant.objects.create(user_name=name, account=account)
    return Job.objects.get()


@pytest.fixture
def job(db):
    return store_moved_job()


@pytest.fixture
def get(signed_in):
    return lambda name, path: signed_in(name).get(path, headers={"Accept": "application/json"})


def listed(get, name, query=""):
    return [row["jobId"] for row in get(name, f"/api/v1/jobs?{query}").json()["results"]]


def test_a_leader_gets_no_other_job_even_if_the_union_of_parts_lets_it_through(job, monkeypatch):
    ledger.record("6", job.start, job.start + HOUR, "late", user="ben", account="music")
    union = job_table.union
    monkeypatch.setattr(job_table, "union", lambda stored, parts: union(Job.objects.all(), parts))
    seen = Scope(user="vera", accounts=("vision",)).jobs()
    assert list(seen.values_list("raw_id", "account")) == [("5", "vision")]


def test_each_leader_gets_their_own_runs(get, job):
    first = get("vera", f"/api/v1/jobs/{job.id}").json()
    expect(first, account="vision", partition="small", state="REQUEUED", isComplete=True, gpuCount=1)
    expect(first["totals"], allocatedGpuHours=1, gpuHours=(1, 0.01), avgUtilization=0, cost=3)
    assert (first["nodeNames"], first["end"][:16]) == (["early"], iso(job.start + HOUR)[:16])
    assert [finding["code"] for finding in first["findings"]] == ["never-used"]

    second = get("arturo", f"/api/v1/jobs/{job.id}").json()
    expect(second, account="arts", state="RUNNING", isComplete=False, gpuCount=2, findings=[])
    expect(second["totals"], allocatedGpuHours=4, avgUtilization=90, minUtilization=90, cost=12)

    for name, detail, node in [("vera", first, "early"), ("arturo", second, "late")]:
        assert [run["nodes"] for run in detail["runs"]] == [node]
        timeline = get(name, f"/api/v1/jobs/{job.id}/timeline").json()
        assert {device["node"] for device in detail["devices"] + timeline["devices"]} == {node}
        assert len(timeline["times"]) <= 121
        assert get(name, "/api/v1/jobs").json()["results"][0]["totals"] == detail["totals"]


@pytest.mark.parametrize("name", ["ana", "dean", "viewer"])
def test_the_owner_and_a_leader_of_both_accounts_see_all_of_it(get, job, name):
    detail = get(name, f"/api/v1/jobs/{job.id}").json()
    private = {"spec": None}  # the submit line and paths are for the owner and admins
    assert detail | private == get("admin", f"/api/v1/jobs/{job.id}").json() | private
    assert (len(detail["runs"]), detail["totals"]["cost"]) == (2, 15)


@pytest.mark.parametrize("by", KEYS)
def test_usage_has_only_the_leaders_runs(get, job, by):
    for name, cost in [("vera", 3), ("arturo", 12), ("dean", 15), ("ana", 15)]:
        rows = get(name, f"/api/v1/usage?by={by}").json()["results"]
        assert sum(row["cost"] for row in rows) == pytest.approx(cost), name


@pytest.mark.parametrize(
    ("query", "finder"),
    [
        ("account=vision", "vera"),
        ("account=arts", "arturo"),
        ("partition=large", "arturo"),
        ("search=arts", "arturo"),
        ("search=vision", "vera"),
        ("node=early", "vera"),
        ("node=late", "arturo"),
        ("state=RUNNING", "arturo"),
        ("running=false", "vera"),
        ("underutilized=true", "vera"),
        ("finding=any", "vera"),
        ("finding=never-used", "vera"),
        ("from=1h", "arturo"),
    ],
)
def test_a_filter_tells_nothing_of_the_other_run(get, job, query, finder):
    for name in ("vera", "arturo"):
        assert listed(get, name, query) == (["5"] if name == finder else []), name
        assert bool(get(name, f"/api/v1/usage?{query}").json()["results"]) == (name == finder), name


def test_account_finds_a_job_by_any_of_its_runs(get, job):
    for name in ("admin", "ana", "dean"):
        assert listed(get, name, "account=vision") == listed(get, name, "account=arts") == ["5"]
        assert listed(get, name, "account=vis") == []


def test_a_part_is_sorted_and_paged_by_its_own_figures(get, job):
    ledger.record("6", job.start, job.start + 2 * HOUR, "x", account="vision")
    assert listed(get, "admin", "ordering=allocatedGpuHours") == ["6", "5"]
    page = get("vera", "/api/v1/jobs?ordering=allocatedGpuHours&limit=1").json()
    following = get("vera", page["next"]).json()
    assert [row["jobId"] for row in page["results"] + following["results"]] == ["5", "6"]


def test_only_the_account_that_pays_now_sees_it_running(get, job):
    assert get("vera", "/api/v1/running").json()["results"] == []
    assert get("vera", "/api/gpu/report").json()["data"]["jobs"] == []
    assert {row["hpcJob"] for row in get("vera", "/api/gpu/node?name=late").json()["data"]} == {""}
    expect(get("vera", "/api/gpu?job_id=5").json()["data"], avgUtilization=0, gpuCount=1, isComplete=True)
    expect(get("vera", "/api/gpu").json()["data"], avgUtilization=0, totalGPUs=1)

    expect(get("arturo", "/api/v1/running").json()["results"][0], avgUtilization=90, nodeNames=["late"])
    expect(get("arturo", "/api/gpu/report").json()["data"]["jobs"][0], avgUtilization=90, nodeNames=["late"])


def test_a_node_shows_the_job_only_to_the_leader_whose_run_is_on_it(signed_in, job):
    for page in ("/nodes/late", "/node-cards/late"):
        assert f"/jobs/{job.id}" not in signed_in("vera").get(page).text
    assert f"/jobs/{job.id}" not in signed_in("arturo").get("/nodes/early").text
    (running,) = node_detail.read("late", None, Caller("arturo", "user")).running
    assert (running.id, running.node_names, running.allocated_seconds) == (job.id, ["late"], 4 * HOUR)


def test_a_job_that_waits_in_another_account_is_over_for_the_first(get, db):
    start = int(time.time()) - 3 * HOUR
    ledger.record("7", start, start + HOUR, account="vision", state="REQUEUED")
    waiting = {"submit": start + HOUR, "seen_at": start + 2 * HOUR, "state": "PENDING", "req_tres": "gres/gpu=1"}
    ledger.record("7", None, None, "", "", account="arts", **waiting)
    for name, account, state, hours in [("vera", "vision", "REQUEUED", 1), ("arturo", "arts", "PENDING", None)]:
        Grant.objects.create(user_name=name, account=account)
        (row,) = get(name, "/api/v1/jobs").json()["results"]
        assert (row["account"], row["state"], row["totals"]["allocatedGpuHours"]) == (account, state, hours)


def test_a_grant_in_another_letter_case_gives_nothing(get, job):
    Grant.objects.create(user_name="newcomer", account="Vision")
    assert listed(get, "newcomer") == []


def test_metrics_count_each_account_for_its_runs(job):
    totals = metrics.totals()
    expected = {("hpc", "vision"): HOUR, ("hpc", "arts"): 4 * HOUR}
    assert totals.gpu_seconds == pytest.approx(expected, abs=61)
    assert totals.wasted_seconds["hpc", "vision"] == pytest.approx(HOUR, abs=31)
    assert totals.jobs == {("hpc", "RUNNING"): 1}


def test_a_leader_with_no_moved_job_reads_the_plain_table(job):
    with CaptureQueriesContext(connection) as queries:
        list(Scope(user="leader", accounts=("biology",)).jobs())
    assert len(queries) == 2 and "UNION" not in queries[1]["sql"], queries.captured_queries


def test_the_migration_finds_jobs_that_moved_before_it(job):
    Job.objects.update(other_accounts="")
    importlib.import_module("gpustats.ledger.migrations.0005_other_accounts").fill_other_accounts(apps, None)
    assert Job.objects.get().other_accounts == job.other_accounts == "\nvision\n"


def test_the_report_follows_a_grant_and_a_role_at_once(signed_in, job):
    def reported(client):
        return [row["jobId"] for row in client.get("/api/gpu/report").json()["data"]["jobs"]]

    leader, viewer = signed_in("arturo"), signed_in("viewer")
    assert reported(leader) == reported(viewer) == ["5"]
    Grant.objects.filter(user_name="arturo").delete()
    User.objects.get(username="viewer").groups.clear()
    assert reported(leader) == reported(viewer) == []
