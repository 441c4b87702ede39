"""The live routes on other exporters, rules and servers."""

import socket
import time

from tests.support.cluster import Device, Run, publish, relabel
from tests.support.product import expect, installed
from tests.support.running import running_jobs
from tests.support.services import LOCAL, prometheus, victoria_metrics, wait_until, write


def test_rules_that_miss_a_job_or_let_blanks_through_give_way_to_raw_series():
    now = time.time()

    def recorded(name, job, value):
        return {"__name__": name, "cluster": "dev", "hpc_job": job}, [(now - 5, value), (now + 250, value)]

    with prometheus() as url, installed(url, GPU_METRICS_CLUSTER="dev") as product, product.serving():
        write(url, running_jobs())
        product.run("capture")
        write(
            url, [recorded("job:gpu_utilization:current_avg", "101", 72.5), recorded("job:gpu_count:current", "101", 2)]
        )
        expect(product.get("/api/gpu?job_id=101")["data"], tier="rules", avgUtilization=72.5, memoryPct=0)
        expect(product.get("/api/gpu?job_id=103")["data"], tier="direct", avgUtilization=20)
        report = product.get("/api/gpu/report")["data"]
        assert report["tier"] == "rules" and [job["jobId"] for job in report["jobs"]] == ["101", "102", "103"]
        write(
            url, [recorded("job:gpu_utilization:current_avg", "102", 2e9), recorded("job:gpu_count:current", "102", 1)]
        )
        expect(product.get("/api/gpu?job_id=102")["data"], tier="direct", avgUtilization=5)


def test_odd_exporters_on_victoria_metrics():
    now = time.time()

    def run(job, host, use):
        return publish([Run(job, [Device(host, 0)], now - 900, now + 300, use)])

    amd = {"hostname": "a1", "gpu_id": "0", "job_id": "4", "card_model": "MI300X", "gpu_uuid": "0"}
    series = [
        *relabel(run(" 1 ", "n1", 10), Hostname="localhost"),
        *relabel(run("2", "n2", 20), replica="a"),
        *relabel(run("2", "n2", 20), replica="b"),
        *relabel(run("3", "n3", 30), ("hpc_job", "Hostname"), exported_hpc_job="3", exported_Hostname="n3"),
        (amd | {"__name__": "amd_gpu_gfx_activity"}, [(now + t, 40) for t in range(-900, 300, 30)]),
    ]
    with victoria_metrics() as url, installed(url) as product, product.serving():
        write(url, series)
        LOCAL.open(f"{url}/internal/force_flush")
        wait_until(lambda: product.request("/api/gpu?job_id=4")[0] == 200, "the samples can be read")
        for job, host in enumerate(["n1", "n2", "n3", "a1"], 1):
            expect(product.get(f"/api/gpu?job_id={job}")["data"], avgUtilization=10 * job, gpuCount=1, tier="direct")
            (row,) = product.get(f"/api/gpu/node?name={host}")["data"]
            expect(row, hpcJob=str(job), utilization=10 * job)
        expect(product.get("/api/gpu/report")["data"]["systemMetrics"], totalJobs=4, averageUtilization=25)


def test_a_prometheus_that_hangs_gives_way_to_the_database(source):
    with installed(source) as product, socket.create_server(("127.0.0.1", 0)) as silent:
        product.run("capture")
        with product.serving(PROMETHEUS_URL=f"http://127.0.0.1:{silent.getsockname()[1]}"):
            for path in ("?job_id=101", "/report", "/node?name=g001"):
                assert product.get(f"/api/gpu{path}")["tier"] == "database"
            assert "not answering" in product.request("/api/gpu?job_id=999")[1]["message"]
