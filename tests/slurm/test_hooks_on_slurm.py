"""The hooks under a real Slurm, with every kind of job."""

import pytest

from tests.support.node import Node
from tests.support.services import wait_until
from tests.support.slurm import NODES, slurm

ONE_GPU = ["--nodelist=gpu01", "--gres=gpu:1"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    return Node(tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="module")
def started(node):
    with slurm(node.slurm_conf()) as cluster:
        yield cluster


@pytest.fixture
def cluster(started, node):
    yield started
    started.cancel_all()
    assert [node.mapped(name) for name in NODES] == [{}, {}]
    assert started.run("sinfo", "--noheader", "--list-reasons") == ""  # no node is drained


def shows(node, name, expected):
    wait_until(lambda: node.mapped(name) == expected, f"{name} maps {expected}")


def test_batch_jobs_are_mapped_until_they_end_or_are_cancelled(cluster, node):
    first = cluster.submit("--nodelist=gpu01", "--gres=gpu:2", script="until [ -e done ]; do sleep 0.1; done")
    shows(node, "gpu01", {"0": [first], "1": [first]})
    second, cpu_only = cluster.submit(*ONE_GPU, user="games"), cluster.submit("--nodelist=gpu01")
    cluster.wait_running(second, cpu_only)
    shows(node, "gpu01", {"0": [first], "1": [first], "2": [second]})
    (cluster.work / "done").touch()
    cluster.wait_ended(first)
    assert node.mapped("gpu01") == {"2": [second]}
    cluster.run("scancel", second)
    cluster.wait_ended(second)
    assert node.mapped("gpu01") == {}


@pytest.mark.parametrize("command", [["srun", *ONE_GPU, "sleep", "600"], ["salloc", *ONE_GPU, "--no-shell"]])
def test_a_bare_srun_and_an_allocation_with_no_step_are_mapped(cluster, node, command):
    cluster.spawn(*command, user="daemon")
    wait_until(cluster.queue, "the job is queued")
    shows(node, "gpu01", {"0": list(cluster.queue())})


def test_the_end_of_a_step_does_not_unmap_its_job(cluster, node):
    job = cluster.submit(*ONE_GPU, script="srun true && srun true && touch stepped && sleep 600")
    wait_until((cluster.work / "stepped").exists, "two steps have ended")
    assert node.mapped("gpu01") == {"0": [job]}


def test_array_tasks_are_mapped_by_their_raw_ids(cluster, node):
    cluster.submit(*ONE_GPU, "--array=5-7")
    wait_until(lambda: len(node.mapped("gpu01")) == 3, "three tasks are mapped")
    assert sorted(node.mapped("gpu01").values()) == sorted([job] for job in cluster.queue())


def test_each_part_of_a_heterogeneous_job_has_its_own_id(cluster, node):
    job = cluster.submit(*ONE_GPU, ":", "--nodelist=gpu02", "--gres=gpu:2")
    second = str(int(job) + 1)
    shows(node, "gpu01", {"0": [job]})
    shows(node, "gpu02", {"0": [second], "1": [second]})


def test_a_job_on_two_nodes_is_mapped_to_each_nodes_own_gpus(cluster, node):
    first = cluster.submit(*ONE_GPU)
    cluster.wait_running(first)
    wide = cluster.submit("--nodes=2", "--gres=gpu:1")
    shows(node, "gpu01", {"0": [first], "1": [wide]})
    shows(node, "gpu02", {"0": [wide]})


def test_a_requeued_job_follows_its_new_gpu(cluster, node):
    job = cluster.submit(*ONE_GPU, "--requeue")
    shows(node, "gpu01", {"0": [job]})
    cluster.requeue(job)
    assert node.mapped("gpu01") == {}
    other = cluster.submit(*ONE_GPU)
    shows(node, "gpu01", {"0": [other]})
    cluster.release(job)
    shows(node, "gpu01", {"0": [other], "1": [job]})


def test_shards_share_a_gpus_file(cluster, node):
    first = cluster.submit("--nodelist=gpu01", "--gres=shard:1")
    shows(node, "gpu01", {"0": [first]})
    second = cluster.submit("--nodelist=gpu01", "--gres=shard:1", user="games")
    shows(node, "gpu01", {"0": [first, second]})
    cluster.run("scancel", first)
    cluster.wait_ended(first)
    assert node.mapped("gpu01") == {"0": [second]}


def test_reconcile_keeps_running_and_suspended_jobs_and_clears_the_rest(cluster, node):
    running, suspended = cluster.submit(*ONE_GPU), cluster.submit(*ONE_GPU, "--array=1")
    elsewhere = cluster.submit("--nodelist=gpu02")
    cluster.wait_running(running, suspended, elsewhere)
    shows(node, "gpu01", {"0": [running], "1": [suspended]})
    cluster.run("scontrol", "suspend", suspended)
    (node.maps / "gpu01/3").write_text(f"9999\n{elsewhere}\n")
    node.hook("reconcile", SLURMD_NODENAME="gpu01", **cluster.env)  # its PATH has this Slurm's squeue
    assert node.mapped("gpu01") == {"0": [running], "1": [suspended]}


def test_hooks_that_cannot_write_fail_no_job_and_drain_no_node(cluster, node):
    settings = (node.hooks / "hooks.conf").read_text()
    node.configure(f"DCGM_HPC_JOB_MAPPING_DIR={node.hooks}/hooks.conf/maps")
    try:
        assert cluster.run("srun", *ONE_GPU, "echo", "ran", user="daemon") == "ran"
        wait_until(lambda: not cluster.queue(), "the epilog has run")
    finally:
        (node.hooks / "hooks.conf").write_text(settings)
    assert "cannot take over" in (node.root / "syslog").read_text()
