"""Arrays with squeue and sacct as the judges, and #SBATCH lines with sbatch as the judge."""

import pytest
from django.db.models import F

from gpustats.accounting.findings.kinds import Finding
from gpustats.ledger.models import Job
from gpustats.ledger.scope import EVERYTHING
from gpustats.reports import advice, arrays
from jobs.models import Run
from tests.support.product import HOUR
from tests.support.services import wait_until
from tests.support.slurm import slurm
from tests.support.synced_slurm import sync  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.django_db
CONF = "PartitionName=mig Nodes=gpu02 State=UP"
SLICE = "1g.10gb"
SQUARES = ",".join(str(n * n) for n in range(31))  # longer than Slurm prints unasked


@pytest.fixture(scope="module")
def cluster():
    with slurm(CONF, gpu02_type=SLICE) as running:
        yield running


def test_tasks_are_counted_as_slurm_counts_them(cluster, sync):
    def ours():
        sync()
        return arrays.summary(arrays.find(EVERYTHING, int(array_id)))

    def running():  # squeue 22.05 leaves out the last waiting task of a range with a step
        return set(cluster.run("squeue", "--noheader", "--states=RUNNING", "--format=%K").split())

    def wait_for(**states):
        wait_until(lambda: ours()["states"] == states, f"we count {states}")

    script = "case $SLURM_ARRAY_TASK_ID in 0) exit 0;; 1) exit 1;; esac; sleep 600"
    array_id = cluster.submit("--array=0,1,4-116:4%2", "--gres=gpu:1", script=script)
    wait_until(lambda: running() == {"4", "8"}, "tasks 4 and 8 run")
    wait_for(COMPLETED=1, FAILED=1, RUNNING=2, PENDING=27)

    cluster.run("scontrol", "requeuehold", f"{array_id}_4")
    wait_until(lambda: running() == {"8", "12"}, "task 12 runs in its place")
    wait_for(COMPLETED=1, FAILED=1, RUNNING=2, PENDING=27)
    assert not ours()["isComplete"]

    cluster.run("scancel", array_id)
    wait_for(COMPLETED=1, FAILED=1, CANCELLED=29)
    assert ours()["isComplete"]

    def agrees_with_sacct():
        seconds = sum(map(int, cluster.run("sacct", "-nXPD", f"--jobs={array_id}", "--format=ElapsedRaw").split()))
        return round(ours()["totals"]["allocatedGpuHours"] * HOUR) == seconds

    wait_until(agrees_with_sacct, "our hours are sacct's")


def test_a_long_list_is_counted_whole_unless_slurmrestd_cuts_it(cluster, sync, settings):
    array_id = cluster.submit(f"--array={SQUARES}", "--hold", "--gres=gpu:1")
    sync()
    array = arrays.summary(arrays.find(EVERYTHING, int(array_id)))
    assert array["isCountExact"] == (array["tasks"] == 31)
    assert array["isCountExact"] or settings.SLURM_SOURCE == "rest"


def test_sbatch_takes_the_lines(cluster, sync, monkeypatch):
    monkeypatch.setattr("gpustats.accounting.findings.request.LEAST_SPARE_GIB", 1)  # the nodes have under 8
    usual = ["--gres=gpu:a100:4", "--time=2-00:00:00"]
    greedy = cluster.submit(*usual, "--cpus-per-task=16", "--mem=7G", script="true")
    exclusive = cluster.submit(*usual, "--exclusive", "--mem=0", script="true")
    on_slice = cluster.submit("--partition=mig", f"--gres=gpu:{SLICE}:1", "-c16", "--mem=7G", script="true")
    ended = Run.objects.filter(job_id__in=[greedy, exclusive, on_slice], state="COMPLETED", is_accounted=True)
    wait_until(lambda: (sync(), ended.count() == 3)[1], "accounting has the jobs")
    ended.update(start=F("end") - HOUR, cpu_seconds=HOUR, peak_memory=2**28)  # as if they had worked for an hour
    unused = Finding("unused-gpus", "", "", 1, needed_nodes=1, needed_gpus=1)
    oversized = Finding("oversized", "", "", 1, needed_gib=5, needed_use=0.1)

    def accepted(raw_id, *findings):
        advised = advice.of_job(Job.objects.get(raw_id=raw_id), list(findings))
        lines = {line for each in advised for line in each.sbatch_lines}
        kept = [] if any("--gres" in line for line in lines) else ["#SBATCH --gres=gpu:a100:4"]  # from its script
        (cluster.work / "advised.sh").write_text("\n".join(["#!/bin/sh", *kept, *lines, "true\n"]))
        cluster.run("sbatch", "--test-only", "advised.sh", user="daemon")
        return {line.removeprefix("#SBATCH --") for line in lines}

    assert accepted(greedy) == {"mem=4G", "cpus-per-gpu=2", "time=02:00:00"}
    assert accepted(greedy, unused) == {"gres=gpu:a100:1", "mem=4G", "cpus-per-gpu=3", "time=02:00:00"}
    assert accepted(greedy, unused, oversized) == {"partition=mig", f"gres=gpu:{SLICE}:1", "mem=4G", "cpus-per-gpu=3"}
    assert accepted(exclusive) == {"time=02:00:00"}
