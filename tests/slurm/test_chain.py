"""Jobs on a real Slurm, through the hooks, an exporter and a real Prometheus, to their owners and hours in the API."""

import contextlib
import json
import time
import urllib.parse
from collections import Counter
from types import SimpleNamespace

import pytest

from gpustats.ledger.ingest.fetch import LAG
from tests.support.cluster import Device
from tests.support.exporter import exporter, scraping
from tests.support.node import Node
from tests.support.product import expect, installed
from tests.support.services import LOCAL, wait_until
from tests.support.slurm import CLUSTER, NODES, slurm

INTERVAL = 2
ROUNDING_HOURS = 1e-4  # the API's last digit, a third of a second
UTILIZATION = {"gpu01": [90, 70, 40, 0], "gpu02": [20, 55, 30, 30]}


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
        ("requeued", "root", "--nodelist=gpu02", "--gres=gpu:2", "--requeue"),
    ]:
        jobs[name] = cluster.submit(f"--job-name={name}", *options, user=user)
        cluster.wait_running(jobs[name])
    return jobs


def run_again(cluster, url, job):
    """Requeues a job, and returns when its second run has some readings."""
    cluster.requeue(job, "requeue")
    labelled = f'DCGM_FI_DEV_GPU_UTIL{{hpc_job="{job}"}}'
    wait_until(lambda: not query(url, labelled), "the epilog has taken its label off")
    readings_before = readings(url, job)
    cluster.release(job)
    cluster.wait_running(job)
    wait_until(lambda: readings(url, job) >= readings_before + 16, "the second run has some readings")


def readings(url, job):
    """How many utilization samples carry the job's label, over all its GPUs."""
    (total,) = query(url, f'sum(count_over_time(DCGM_FI_DEV_GPU_UTIL{{hpc_job="{job}"}}[1h]))')
    return int(total["value"][1])


def ended_runs(cluster):
    """What sacct says of each run that held whole GPUs and has ended."""
    fields = "--format=JobName,State,ElapsedRaw,AllocTRES"
    runs = []
    for line in cluster.run("sacct", "-anXP", "--duplicates", "--starttime=now-1hours", fields).splitlines():
        name, state, seconds, tres = line.split("|")
        allocated = dict(entry.split("=") for entry in tres.split(",") if entry)
        if "gres/gpu" in allocated and state != "RUNNING":
            gpu_hours = int(allocated["gres/gpu"]) * int(seconds) / 3600
            runs.append(SimpleNamespace(name=name, state=state.split()[0], gpu_hours=gpu_hours))
    return runs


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
        wait_until(lambda: len(query(url, sampled)) == 8, "each job has some readings on each of its GPUs")
        run_again(cluster, url, jobs["requeued"])
        ended = [job for name, job in jobs.items() if name != "still-running"]
        cluster.run("scancel", *ended)
        cluster.wait_ended(*ended)
        within_reach = time.time() + LAG + 3 * INTERVAL
        wait_until(lambda: time.time() > within_reach, "capture, which stays behind now, can read the jobs' ends")
        yield SimpleNamespace(cluster=cluster, url=url, jobs=jobs)


@pytest.fixture(
    scope="module",
    params=[("rest_settings", ["capture", "sync-jobs"]), ("sacct_settings", ["sync-jobs", "capture"])],
    ids=["slurmrestd", "sacct"],
)
def product(site, request):
    source, commands = request.param
    with installed(site.url, **getattr(site.cluster, source)()) as product:
        for command in commands:
            product.run(command)
        with product.serving():
            yield product


@pytest.fixture(scope="module")
def jobs(product):
    """Each job's details, by its name."""
    listed = product.jobs()
    details = {job["jobName"]: product.get(f"/api/v1/jobs/{job['id']}") for job in listed}
    assert len(details) == len(listed), "a job is listed twice"
    return details


def test_the_api_names_each_jobs_user_and_gpus(site, jobs):
    assert {name: job["jobId"] for name, job in jobs.items()} == {
        name: job for name, job in site.jobs.items() if name != "cpu-only"
    }
    for name, user, account, node, gpus, utilization in [
        ("train", "daemon", "physics", "gpu01", ["0", "1"], 80),
        ("sweep", "games", "vision", "gpu01", ["2"], 40),
        ("shard-a", "daemon", "physics", "gpu02", ["0"], 20),
        ("shard-b", "games", "vision", "gpu02", ["0"], 20),
        ("still-running", "games", "vision", "gpu02", ["1"], 55),
        ("requeued", "root", "root", "gpu02", ["2", "3"], 30),
    ]:
        job = jobs[name]
        expect(job, userName=user, account=account, cluster=CLUSTER, nodeNames=[node], gpuCount=len(gpus))
        expect(job, state="RUNNING" if name == "still-running" else "CANCELLED", isShared=name.startswith("shard"))
        expect(job["totals"], avgUtilization=utilization)
        assert [device["gpu"] for device in job["devices"]] == gpus
    assert jobs["sweep"]["displayId"] == f"{site.jobs['sweep']}_7"


def test_allocated_gpu_hours_equal_sacct(site, product, jobs):
    runs = ended_runs(site.cluster)
    assert [run.state for run in runs if run.name == "requeued"] == ["REQUEUED", "CANCELLED"]
    gpu_hours = Counter()
    for run in runs:
        gpu_hours[run.name] += run.gpu_hours
    assert gpu_hours.keys() == {"train", "sweep", "requeued"}
    for name, hours in gpu_hours.items():
        expect(jobs[name]["totals"], allocatedGpuHours=(hours, ROUNDING_HOURS))

    by_user = {line["key"]: line for line in product.get("/api/v1/usage?by=user")["results"]}
    expect(by_user["root"], allocatedGpuHours=(gpu_hours["requeued"], ROUNDING_HOURS))


@pytest.mark.parametrize("name", ["train", "requeued"])
def test_measured_gpu_hours_follow_the_labelled_samples(site, jobs, name):
    labelled_seconds = INTERVAL * readings(site.url, site.jobs[name])
    assert jobs[name]["totals"]["gpuHours"] * 3600 == pytest.approx(labelled_seconds, rel=0.25)
