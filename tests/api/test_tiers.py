"""The original's GET routes give the same answers from rules, raw series and the database."""

import time
from urllib.parse import quote

import pytest

from tests.support.product import expect, installed, iso
from tests.support.services import free_port


@pytest.fixture(scope="module", params=["rules", "direct", "database"])
def tier(request):
    return request.param


@pytest.fixture(scope="module")
def product(request, tier):
    url = request.getfixturevalue("source_with_rules" if tier == "rules" else "source")
    with installed(url) as product:
        product.run("capture")
        with product.serving(PROMETHEUS_URL=f"http://127.0.0.1:{free_port()}" if tier == "database" else url):
            yield product


def test_a_job_has_the_originals_fields_and_our_totals(product, tier):
    status, body = product.request("/api/gpu?job_id=101", {})
    data = body["data"]
    assert status == body["status"] == 200
    expect(data, jobId="101", avgUtilization=(72.5, 0.1), memoryPct=45, gpuCount=2, isUnderutilized=False)
    expect(data, tier=tier, cluster="dev", source="database" if tier == "database" else "prometheus")
    assert data.get("isComplete") is (False if tier == "database" else None)
    expect(data["totals"], avgUtilization=(72.5, 0.1), allocatedGpuHours=None)


def test_an_id_in_two_clusters_needs_a_choice(product):
    for route in ("/api/gpu", "/api/gpu/report"):
        expect(product.request(f"{route}?job_id=103")[1], status=409, clusters=["dev", "prod"])
    expect(product.get("/api/gpu?job_id=103&cluster=dev")["data"], avgUtilization=20, isUnderutilized=True)
    expect(product.get("/api/gpu?job_id=103&cluster=prod")["data"], avgUtilization=60, isUnderutilized=False)


@pytest.mark.parametrize("over", ["", "24h", "1d", "30d", "5h", "99999d"])
def test_the_report_weights_running_jobs_by_gpu_hours(product, tier, over):
    data = product.get(f"/api/gpu/report?cluster=dev&timeRange={over}")["data"]
    expect(data["systemMetrics"], totalJobs=3, underutilizedJobCount=2, averageUtilization=(47.4, 0.7))
    assert data["tier"] == tier and [job["jobId"] for job in data["jobs"]] == ["101", "102", "103"]
    expect(data["jobs"][1], avgUtilization=5, gpuCount=1, nodeNames=["g002"], gpuModel="NVIDIA A100-SXM4-80GB")


def test_the_report_of_one_job(product):
    data = product.get("/api/gpu/report?job_id=102")["data"]
    hours = product.job("102")["gpuHours"]
    expect(data, jobId="102", averageUtilization=5, gpuCount=1, isUnderutilized=True)
    expect(data, duration=(hours, 0.01), wastedGpuHours=(0.95 * hours, 0.001))


@pytest.mark.parametrize("name", ["g001", "g001.example.org", "G001"])
def test_a_node_lists_its_devices_in_index_order(product, tier, name):
    body = product.get(f"/api/gpu/node?name={name}")
    rows = [(row["gpu"], row["hpcJob"], row["utilization"]) for row in body["data"]]
    assert rows == [("2", "101", 70), ("3", "0", 0), ("10", "101", 75)]
    assert body["tier"] == ("database" if tier == "database" else "direct")


def test_nodes_with_full_names_or_mig_are_found(product):
    expect(product.get("/api/gpu/node?name=g002")["data"][0], hpcJob="102", modelName="NVIDIA A100-SXM4-80GB")
    expect(product.get("/api/gpu/node?name=g003")["data"][0], hpcJob="103", utilization=20, migProfile="2g.20gb")


def test_the_overview_includes_the_day_that_ends_its_range(product):
    body = product.get(f"/api/gpu?cluster=dev&to={iso(time.time())[:10]}")
    expect(body["data"], totalJobs=3, totalGPUs=4, underutilizedJobs=2, memoryUtilization=45)
    expect(body["data"], avgUtilization=(47.4, 0.7))
    assert body["source"] == "database" and product.request("/api/gpu?to=2020-01-01")[0] == 404


@pytest.mark.parametrize("path", ["?job_id=999", "?job_id=0", "/node?name=g00", "/report?job_id=999"])
def test_what_is_unknown_is_404_unless_prometheus_might_know(product, tier, path):
    status, body = product.request(f"/api/gpu{path}")
    assert status == body["status"] == (503 if tier == "database" else 404) and body["message"]


def test_a_malformed_parameter_is_400_and_named(product):
    cases = {
        "?job_id=" + quote('101"} or up{a="'): "job_id",
        "?job_id=1%00": "job_id",
        "?job_id=" + quote("\u0661\u0660\u0661"): "job_id",
        "?from=not-a-date": "from",
        "?from=2026-02-01&to=2026-01-01": "from",
        "?to=9999-12-31": "to",
        "?cluster=%00": "cluster",
        "/node": "name",
        "/node?name=.*": "name",
        "/report?timeRange=soon": "timeRange",
        "/report?timeRange=0h": "timeRange",
    }
    for path, name in cases.items():
        status, body = product.request(f"/api/gpu{path}")
        assert status == body["status"] == 400 and body["message"].startswith(f"{name}:"), path
