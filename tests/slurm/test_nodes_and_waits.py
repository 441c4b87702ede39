"""Nodes with sinfo as the judge, and waits with sacct."""

import statistics
import time

import pytest

from gpustats.fleet import waits
from gpustats.ledger.models import SlurmNode
from gpustats.ledger.scope import EVERYTHING
from gpustats.lib import times
from gpustats.reports import slurm_nodes
from jobs.models import Run
from tests.support.services import wait_until
from tests.support.slurm import slurm
from tests.support.synced_slurm import sync  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.django_db


@pytest.fixture(scope="module")
def cluster():
    with slurm() as running:
        yield running


def test_states_and_reasons_follow_sinfo(cluster, sync):
    def ours():
        sync()
        return {name: node for (_, name), node in slurm_nodes.by_node([]).items()}

    def sinfo(node):
        return cluster.run("sinfo", "--noheader", f"--nodes={node}", "--format=%T|%E").splitlines()[0]

    listed = dict(line.split() for line in cluster.run("sinfo", "-Nh", "--format=%N %G").splitlines())
    cards = {
        name: int(gres.split(",")[0].partition("(")[0].split(":")[-1]) for name, gres in listed.items() if "gpu" in gres
    }
    assert {name: (node.cards, node.state) for name, node in ours().items()} == {
        name: (count, "") for name, count in cards.items()
    }

    for state, word in (("drain", "drained"), ("down", "down")):
        cluster.run("scontrol", "update", "NodeName=gpu02", f"State={state}", "Reason=bad fan | <b>")
        node = ours()["gpu02"]
        assert (node.state, node.reason) == (word, "bad fan | <b>")
        assert sinfo("gpu02") in (f"{word}|bad fan | <b>", "drained|bad fan | <b>")  # its one word for down+drain
        assert time.time() - node.since < 60
        assert ours()["gpu01"].state == ""

    cluster.run("scontrol", "update", "NodeName=gpu02", "State=resume")
    wait_until(lambda: sinfo("gpu02").startswith("idle|"), "the node is back")
    assert ours()["gpu02"].state == ""
    assert SlurmNode.objects.filter(name="gpu02", state="drained").exclude(end=None).exists()


def test_waits_are_sacct_s_from_eligible_to_start(cluster, sync):
    began = int(time.time())
    whole_node = ["--gres=gpu:4", "--nodelist=gpu01"]
    job_ids = [cluster.submit(*whole_node, script="sleep 3") for _ in range(2)]
    job_ids.append(cluster.submit(*whole_node, "--hold", script="sleep 1"))
    cluster.wait_ended(job_ids[0])
    cluster.run("scontrol", "release", job_ids[2])
    ended = Run.objects.filter(job_id__in=job_ids, state="COMPLETED", is_accounted=True)
    wait_until(lambda: (sync(), ended.count() == 3)[1], "accounting has the jobs")

    printed = cluster.run(
        "env", "SLURM_TIME_FORMAT=%s", "sacct", "-nXP", f"--jobs={','.join(job_ids)}", "-oEligible,Start"
    )
    seconds = [int(start) - int(eligible) for eligible, start in (line.split("|") for line in printed.split())]
    total = waits.waits(EVERYTHING, began, times.LATEST, "size").total
    assert max(seconds) >= 3
    assert (total.runs, total.median) == (3, statistics.median(seconds))
    assert total.mean == pytest.approx(statistics.mean(seconds))
