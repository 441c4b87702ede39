"""Capture and the live routes on VictoriaMetrics. tests/accounting/test_figures.py runs the accounting cases on it."""

import shutil

import pytest

from tests.faults.site import END, RUNS, WHOLE, figures
from tests.support.product import MIDNIGHT as T
from tests.support.product import expect
from tests.support.running import running_jobs
from tests.support.services import victoria_metrics, write_to_victoria

pytestmark = pytest.mark.skipif(not shutil.which("victoria-metrics"), reason="needs VictoriaMetrics")


@pytest.fixture(scope="module")
def victoria():
    with victoria_metrics() as url:
        write_to_victoria(url, [series for run in RUNS for series in run.series(T, END)] + running_jobs())
        yield url


def test_a_backfill_gives_prometheuss_figures(install, victoria, undisturbed):
    product = install("sqlite", PROMETHEUS_URL=victoria)
    product.run(*WHOLE)
    assert figures(product) == undisturbed


def test_capture_and_the_live_routes(install, victoria):
    product = install("sqlite", PROMETHEUS_URL=victoria)
    with product.serving():
        job = product.get("/api/gpu?job_id=101")["data"]
        expect(job, tier="direct", avgUtilization=(72.5, 0.1), memoryPct=45, gpuCount=2, totals=None)
        expect(product.get("/api/gpu?job_id=103&cluster=dev")["data"], tier="direct", avgUtilization=20)
        node = product.get("/api/gpu/node?name=g001")
        rows = [(row["gpu"], row["hpcJob"], row["utilization"]) for row in node["data"]]
        assert node["tier"] == "direct" and rows == [("2", "101", 70), ("3", "0", 0), ("10", "101", 75)]

        expect(product.request("/api/gpu", post=True)[1], status=200, captured=5)
        expect(product.job("101"), avgUtilization=(72.5, 0.1), gpuCount=2, coveragePct=100)
        report = product.get("/api/gpu/report?cluster=dev")["data"]
        assert report["tier"] == "direct"
        expect(report["systemMetrics"], totalJobs=3, underutilizedJobCount=2, averageUtilization=(47.4, 0.7))
        expect(product.get("/api/v1/running?job_id=104")["results"][0], utilization=99, memoryPct=45)
