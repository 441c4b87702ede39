"""Jobs on a real Slurm, through the hooks, an exporter and a real Prometheus, to their owners in the API."""

import contextlib
import json
import time
import urllib.parse
from types import SimpleNamespace

import pytest

from gpustats.ledger.reading import LAG
from tests.support.cluster import Device
from tests.support.exporter import exporter, scraping
from tests.support.node import Node
from tests.support.product import expect, installed
from tests.support.services import LOCAL, wait_until
from tests.support.slurm import CLUSTER, NODES, slurm

INTERVAL = 2
UTILIZATION = {"gpu01": [90, 70, 40, 0], "gpu02": [20, 55, 0, 0]}


def query(url, promql):
    with LOCAL.open(f"{url}/api/v1/query?{urllib.parse.urlencode({'query': promql})}") as reply:
        return json.load(reply)["data"]["result"]


def submit_jobs(cluster):
    """One at a time, so that Slurm hands out the GPUs in order."""
    jobs = {}
    for name, user, *options in [
        ("train", "daemon", "--nodelist=gpu01", "--gres=gpu:2"),
        ("sweep", "games", "--nodelist=gpu01", "--gres=gpu:1", "--array=7"),
        ("shard-a", "daemon", "--nodelist=gpu02", "--gres=shard:1"),
        ("shard-b", "games", "--nodelist=gpu02", "--gres=shard:1"),
        ("cpu-only", "games"),
        ("still-running", "games", "--nodelist=gpu02", "--gres=gpu:1"),
    ]:
        jobs[name] = cluster.submit(f"--job-name={name}", *options, user=user)
        cluster.wait_running(jobs[name])
    return jobs


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(slurm(node.slurm_conf()))
        targets = []
        for name in NODES:
            devices = {Device(name, gpu): busy for gpu, busy in enumerate(UTILIZATION[name])}
            targets.append(stack.enter_context(exporter(node.maps / name, devices)))
        url = stack.enter_context(scraping(*targets, seconds=INTERVAL))
        wait_until(lambda: len(query(url, "DCGM_FI_DEV_GPU_UTIL")) == 8, "both nodes are scraped")

        jobs = submit_jobs(cluster)
        sampled = 'count_over_time(DCGM_FI_DEV_GPU_UTIL{hpc_job!=""}[1h]) >= 8'
        wait_until(lambda: len(query(url, sampled)) == 6, "each job has some readings on each of its GPUs")
        ended = [job for name, job in jobs.items() if name != "still-running"]
        cluster.run("scancel", *ended)
        cluster.wait_ended(*ended)
        within_reach = time.time() + LAG + 3 * INTERVAL
        wait_until(lambda: time.time() > within_reach, "capture, which stays behind now, can read the jobs' ends")
        yield SimpleNamespace(cluster=cluster, url=url, jobs=jobs)


@pytest.mark.parametrize(
    ("source", "commands"),
    [("rest_settings", ["capture", "sync-jobs"]), ("sacct_settings", ["sync-jobs", "capture"])],
    ids=["slurmrestd", "sacct"],
)
def test_the_api_names_each_jobs_user_and_gpus(site, source, commands):
    with installed(site.url, **getattr(site.cluster, source)()) as product:
        for command in commands:
            product.run(command)
        with product.serving():
            found = {job["jobName"]: product.get(f"/api/v1/jobs/{job['id']}") for job in product.jobs()}

    assert {name: job["jobId"] for name, job in found.items()} == {
        name: job for name, job in site.jobs.items() if name != "cpu-only"
    }
    for name, user, account, node, gpus, utilization in [
        ("train", "daemon", "physics", "gpu01", ["0", "1"], 80),
        ("sweep", "games", "vision", "gpu01", ["2"], 40),
        ("shard-a", "daemon", "physics", "gpu02", ["0"], 20),
        ("shard-b", "games", "vision", "gpu02", ["0"], 20),
        ("still-running", "games", "vision", "gpu02", ["1"], 55),
    ]:
        job = found[name]
        expect(job, userName=user, account=account, cluster=CLUSTER, nodeNames=[node], gpuCount=len(gpus))
        expect(job, state="RUNNING" if name == "still-running" else "CANCELLED", isShared=name.startswith("shard"))
        expect(job["totals"], avgUtilization=utilization)
        assert [device["gpu"] for device in job["devices"]] == gpus
    assert found["sweep"]["displayId"] == f"{site.jobs['sweep']}_7"

    elapsed = site.cluster.run("sacct", "-nXP", "--format=ElapsedRaw", f"--jobs={site.jobs['train']}")
    expect(found["train"]["totals"], allocatedGpuHours=(2 * int(elapsed) / 3600, 1e-4))
    (seen, *_) = query(site.url, f'count_over_time(DCGM_FI_DEV_GPU_UTIL{{hpc_job="{site.jobs["train"]}"}}[1h])')
    assert found["train"]["totals"]["gpuHours"] * 3600 == pytest.approx(2 * INTERVAL * int(seen["value"][1]), rel=0.25)
