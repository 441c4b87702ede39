"""/api/v1/jobs, and what each role sees."""

import csv
import io
from urllib.parse import urlencode

import pytest

from gpustats.ledger.job_search import ORDERINGS
from tests.support.cluster import Device, Run, publish
from tests.support.product import HOUR, MIDNIGHT, expect, installed, iso
from tests.support.running import running_jobs
from tests.support.services import prometheus, write

OWNERS = {
    "1": {"user": "ada", "account": "physics", "partition": "gpu", "state": "COMPLETED", "name": "=1+1"},
    "2": {"user": "bo", "account": "physics", "state": "FAILED", "name": '100% "é",\nb', "display_id": "1_4"},
    "10": {"user": "bo", "account": "a\tb" + "c" * 300, "state": "TIMEOUT", "display_id": "9+1"},
    "101": {"user": "ada", "account": "chemistry", "state": "RUNNING"},
}
SEED = f"""
from gpustats.access.models import Grant
from gpustats.ledger.models import Job
for raw_id, fields in {OWNERS!r}.items():
    Job.objects.filter(raw_id=raw_id).update(**fields)
Grant.objects.create(user_name="leader", account="physics")
"""


@pytest.fixture(scope="module")
def history():
    """Jobs 1, 2 and 10 ran for an hour each, one after the other; 101 to 103 run now."""
    runs = [
        Run(job, [Device(host, 0, "dev")], MIDNIGHT + n * HOUR + 60, MIDNIGHT + (n + 1) * HOUR - 60, use)
        for n, (job, host, use) in enumerate([("1", "n1", 90), ("2", "n10", 10), ("10", "n1", 30)])
    ]
    with prometheus() as url:
        write(url, publish(runs) + running_jobs())
        yield url


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def product(request, history):
    with installed(history, request.param, GPU_METRICS_CLUSTER="dev") as product:
        product.backfill(MIDNIGHT, MIDNIGHT + 4 * HOUR)
        product.run("capture")
        with product.serving():
            product.run("shell", "-c", SEED)
            yield product


def ids(jobs):
    return " ".join(sorted((job["jobId"] for job in jobs), key=int))


def test_filters(product):
    cases = [
        ({}, "1 2 10 101 102 103"),
        ({"job_id": "1"}, "1"),
        ({"job_id": "1_4"}, "2"),
        ({"job_id": "9+1"}, "10"),
        ({"cluster": "prod"}, ""),
        ({"user": "bo"}, "2 10"),
        ({"user": "-"}, "102 103"),
        ({"user": "ada", "account": "physics"}, "1"),
        ({"partition": "gpu"}, "1"),
        ({"state": "failed, timeout"}, "2 10"),
        ({"node": "n1.example.org"}, "1 10"),
        ({"from": iso(MIDNIGHT + HOUR), "to": iso(MIDNIGHT + 2 * HOUR)}, "2"),
        ({"to": iso(MIDNIGHT)[:10]}, "1 2 10"),
        ({"from": "1d"}, "101 102 103"),
        ({"underutilized": "true"}, "2 102 103"),
        ({"underutilized": "false"}, "1 10 101"),
        ({"running": "true"}, "101 102 103"),
        ({"search": "ADA chem"}, "101"),
        ({"search": "%"}, "2"),
        ({"search": "' OR 1=1 --"}, ""),
    ]
    assert [(filters, ids(product.jobs(**filters))) for filters, _ in cases] == cases


def test_the_newest_comes_first_unless_asked(product):
    assert [job["jobId"] for job in product.jobs()][3:] == ["10", "2", "1"]
    assert [job["totals"]["avgUtilization"] for job in product.jobs(ordering="avgUtilization")][:4] == [5, 10, 20, 30]
    assert [job["jobId"] for job in product.jobs(ordering="-job_id")] == ["103", "102", "101", "10", "2", "1"]


def test_pages_neither_skip_nor_repeat_in_any_order(product):
    for ordering in [sign + name for name in ORDERINGS for sign in ("", "-")]:
        assert product.jobs(ordering=ordering, limit=1) == product.jobs(ordering=ordering), ordering


def test_a_malformed_parameter_is_400_and_named(product):
    cases = {"limit": "1001", "ordering": "digest", "cursor": "x", "format": "xml", "underutilized": "2", "user": "\0"}
    for name, value in cases.items():
        status, body = product.request("/api/v1/jobs?" + urlencode({name: value}))
        assert status == 400 and body["message"].startswith(f"{name}:")


def test_csv_is_whole_and_holds_no_formula(product):
    rows = list(csv.DictReader(io.StringIO(product.get("/api/v1/jobs?format=csv&limit=1&ordering=jobId"))))
    assert len(rows) == 6 and next(iter(rows[0])) == "id"
    expect(rows[0], jobName="'=1+1", avgUtilization="90", allocatedGpuHours="", isComplete="true")
    assert rows[1]["jobName"] == OWNERS["2"]["name"]


def test_a_job_has_devices_and_a_timeline(product):
    path = f"/api/v1/jobs/{product.job('1')['id']}"
    expect(product.get(path), jobId="1", method="samples", nodeNames=["n1"], qos="")
    expect(product.get(path)["devices"][0], node="n1", gpu="0", avgUtilization=90, avgPowerWatts=300)
    timeline = product.get(f"{path}/timeline")
    assert timeline["stepSeconds"] == 60 and set(timeline["devices"][0]["utilization"]) - {None} == {90}
    assert {product.request(f"/api/v1/jobs/{one}")[0] for one in (0, 10**30, "x")} == {404}


def test_array_and_heterogeneous_ids_work_on_the_originals_route(product):
    for written, use in {"1_4": 10, "9%2B1": 30, "9+1": 30}.items():
        expect(product.get(f"/api/gpu?job_id={written}")["data"], avgUtilization=use, isComplete=True, tier="database")


@pytest.mark.parametrize(
    ("name", "role", "seen"),
    [("ada", "user", "1 101"), ("leader", "user", "1 2"), ("x", "viewer", "1 2 10 101 102 103")],
)
def test_each_role_sees_its_jobs_and_no_other(product, name, role, seen):
    key = {"Authorization": f"Bearer {product.new_token(name, role)}"}
    assert ids(product.request("/api/v1/jobs", key)[1]["results"]) == seen
    assert ids(csv.DictReader(io.StringIO(product.request("/api/v1/jobs?format=csv", key)[1]))) == seen
    assert product.request("/api/gpu", key)[1]["data"]["totalJobs"] == len(seen.split())
    running = product.request("/api/gpu/report", key)[1]["data"]["jobs"]
    assert ids(running).split() == [one for one in seen.split() if len(one) == 3]
    on_node = product.request("/api/gpu/node?name=g001", key)[1]["data"][0]["hpcJob"]
    assert on_node == ("101" if "101" in seen else "")
    for job in product.jobs():
        ours, query = f"/api/v1/jobs/{job['id']}", f"?job_id={job['jobId']}"
        paths = (ours, f"{ours}/timeline", f"/api/gpu{query}", f"/api/gpu/report{query}")
        assert {product.request(path, key)[0] for path in paths} == {200 if job["jobId"] in seen.split() else 404}


def test_names_are_empty_without_a_token_even_from_the_cache(product):
    for headers, user, account in [(None, "ada", "chemistry"), ({}, "", "")] * 2:
        expect(product.request("/api/gpu/report", headers)[1]["data"]["jobs"][0], userName=user, account=account)


def test_the_metrics_role_reads_no_jobs(product):
    key = {"x-api-key": product.new_token("scraper", "metrics")}
    assert {product.request(path, key)[0] for path in ("/api/v1/jobs", "/api/gpu/report")} == {403}


def test_a_token_stops_working_when_revoked_or_expired(product):
    key = {"x-api-key": product.new_token("brief", "admin")}
    assert product.request("/api/v1/jobs", key)[0] == 200
    product.run("token", "revoke", "brief")
    old = {"x-api-key": product.run("token", "create", "old", "--role", "admin", "--expires", "2020-01-01").strip()}
    assert {product.request("/api/v1/jobs", headers)[0] for headers in (key, old)} == {401}
    (row,) = [line for line in product.run("token", "list").splitlines() if "brief" in line]
    assert "revoked" in row and row.endswith("Z")  # its last use


def test_health_and_the_schema_need_no_token(product):
    assert product.request("/healthz", {}) == (200, {"status": 200})
    assert {"/api/gpu", "/api/gpu/node", "/api/v1/jobs/{id}"} < set(product.request("/api/schema", {})[1]["paths"])
