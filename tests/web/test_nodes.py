"""Nodes joins what Slurm says with what the exporters say, and shows what neither tells as unknown."""

import re
import time

import pytest
from django.utils.html import strip_tags

from gpustats.ledger.ingest import slurm_nodes
from gpustats.ledger.models import Timeline, XidEvent
from gpustats.reports import node_states
from gpustats.reports.node_states import CardCounts
from jobs.nodes import Node
from tests.support import ledger
from tests.support.cluster import Device
from tests.support.services import free_port
from tests.web.node_cluster import cluster, site  # noqa: F401

# ruff: noqa: F811


def uses(name, cluster=None):
    return [state.use for state in node_states.one_node(name, cluster).devices]


def counts():
    return node_states.count_cards(node_states.all_nodes().nodes)


def words(reply):
    assert reply.status_code == 200
    return " ".join(strip_tags(reply.text).split())


def tiles(reply):
    return re.findall(r'class="title"><b>(.*?)</b>', reply.text)


def test_each_gpu_is_in_use_idle_free_or_unknown(cluster, signed_in):
    assert uses("gpu01") == ["in-use", "idle", "free", "free"]
    assert uses("gpu07") == ["unknown"] * 3
    assert uses("dev01") == ["in-use", "unknown", "unknown"]
    assert counts() == CardCounts(total=12, used=4, unknown=5)

    client = signed_in("admin")
    assert "All Idle 1 Free 3 Unknown 5 Stale label 1" in words(client.get("/nodes"))
    for show, names in {"idle": ["gpu01"], "free": ["gpu01", "gpu02"], "unknown": ["dev01", "gpu07"]}.items():
        assert tiles(client.get("/nodes", {"show": show})) == names
    assert tiles(client.get("/nodes?show=free&search=gpu02")) == ["gpu02"]


def test_nodes_shows_all_that_slurm_has_and_a_drained_nodes_gpus_are_not_free(cluster, signed_in):
    drained = Node("GPU02", "gpu:a100:3", "gpu", "drained", "ask <b>boris</b>", cluster.now - 600)
    slurm_nodes.store("hpc", [drained, Node("new01", "gpu:h100:2", "gpu", "", "", None)], cluster.now)
    assert uses("gpu02") == ["in-use", "out", "unknown"]
    assert uses("new01") == ["unknown"] * 2
    assert counts() == CardCounts(total=15, used=4, unknown=8)

    admin = signed_in("admin")
    assert "Free 2 Unknown 8 Out of service 3" in words(admin.get("/nodes"))
    assert tiles(admin.get("/nodes?show=out")) == ["gpu02"]
    assert "no sample of them has been read" in words(admin.get("/nodes/new01"))
    assert "Its reason: ask &lt;b&gt;boris" in admin.get("/nodes/gpu02").text
    as_user = words(signed_in("ana").get("/nodes/gpu02"))
    assert "the node is drained" in as_user and "boris" not in as_user


def test_only_those_who_may_see_a_job_learn_its_id(cluster, signed_in):
    for name, visible in {"admin": "123456", "ana": "146", "leader": "235", "chidi": ""}.items():
        client = signed_in(name)
        for route in ("nodes", "node-cards"):
            pages = [client.get(f"/{route}/{node}").text for node in ("gpu01", "gpu02", "gpu07", "dev01")]
            assert set(re.findall(r"880000(\d)", "".join(pages))) == set(visible), (name, route)
    assert "Other people's jobs are running here" in words(signed_in("ana").get("/nodes/dev01"))


def test_a_dead_node_keeps_its_gpus_once_its_timeline_is_pruned(cluster):
    Timeline.objects.all().delete()
    assert uses("gpu07") == ["unknown"] * 3
    assert counts().total == 12


def test_with_prometheus_down_no_gpu_is_free_and_no_label_is_stale(cluster, settings, signed_in):
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    assert counts() == CardCounts(total=12, used=None, unknown=12)
    assert "All Idle – Free – Unknown 12" in words(signed_in("admin").get("/nodes"))
    assert "0 GPUs" not in words(signed_in("admin").get("/nodes?show=idle"))
    assert "Stale" not in words(signed_in("admin").get("/nodes/gpu01"))


def test_a_card_that_stops_reporting_stays_as_unknown(site):
    first, lost, last = ledger.gpus("n1", 3)
    site.label("0", [first, last], 0)
    site.label("0", [lost], 0, ago=900)
    site.capture()
    assert uses("n1") == ["free", "unknown", "free"]


def test_a_job_that_lacks_a_label_makes_the_other_gpus_unknown(site):
    labelled, unlabelled = ledger.gpus("n1", 2)
    site.label("5", [labelled], 80)
    site.label("0", [unlabelled, *ledger.gpus("n2"), *ledger.gpus("n3")], 0)
    site.capture()
    site.slurm("5", "n1", gpus=2)
    site.slurm("6", "N2")
    assert [uses(name) for name in ("n1", "n2", "n3")] == [["in-use", "unknown"], ["unknown"], ["free"]]


def test_where_only_jobs_get_a_label_a_gpu_with_none_is_free(site):
    site.label("5", ledger.gpus("n1"), 80, ago=900)
    site.label(None, ledger.gpus("n1"), 0, since=870)
    site.capture()
    assert uses("n1") == ["free"]


def test_a_job_is_not_put_on_its_nodes_namesake_in_another_cluster(site):
    site.label("0", [Device("n1", 0, cluster="north"), Device("n1", 0, cluster="south")], 0)
    site.capture()
    site.slurm("5", "n1", cluster="south")
    assert (uses("n1", "north"), uses("n1", "south")) == (["free"], ["unknown"])


def test_the_label_that_a_requeued_job_left_behind_is_stale(site):
    site.label("5", ledger.gpus("n1"), 0)
    site.label("5", ledger.gpus("n2"), 80, since=600)
    site.capture()
    site.slurm("5", "n1", ended_ago=1200, state="REQUEUED", account="biology")
    site.slurm("5", "n2", start=site.now - 600, submit=site.now - 1200)
    (left,) = node_states.one_node("n1", None).devices
    assert (left.raw_ids, left.stale_ids) == ([], ["5"])
    assert uses("n2") == ["in-use"]


def test_a_leader_who_paid_for_an_earlier_run_does_not_see_the_current_one(site, signed_in):
    site.label("8800001", ledger.gpus("n1"), 80, ago=1200)
    site.label("8800001", ledger.gpus("n2"), 80, since=600)
    site.capture()
    site.slurm("8800001", "n1", ended_ago=1200, state="REQUEUED", account="biology")
    site.slurm("8800001", "n2", start=site.now - 600, submit=site.now - 1200)
    assert "8800001" not in signed_in("leader").get("/nodes/n2").text
    assert "8800001" in signed_in("ana").get("/nodes/n2").text


@pytest.mark.slow
def test_a_long_running_job_is_listed_however_many_have_started_since(cluster, signed_in):
    for number in range(25):
        cluster.slurm(str(100 + number), "gpu07", start=cluster.now - 800 + number, ended_ago=700)
    running = signed_in("admin").get("/nodes/gpu07").context["detail"].running
    assert [job.raw_id for job in running] == ["8800004"]


@pytest.mark.parametrize("name", ["N1", "n1.example.org", "N1.Example.ORG.", "n1/"])
def test_a_node_is_found_however_its_name_is_written(signed_in, jobs, name):
    assert signed_in("admin").get(f"/nodes/{name}").context["node"].name == "n1"


def test_an_xid_banner_expires(signed_in, jobs):
    for code, hours in ((48, 1), (79, 25), (13, 31 * 24)):
        XidEvent.objects.create(time=time.time() - hours * 3600, cluster="", node="n1", gpu="0", code=code)
    page = signed_in("admin").get("/nodes/n1").text
    assert re.findall(r'notice bad">XID (\d+)', page) == ["48"]
    assert re.findall(r"<li>XID (\d+)", page) == ["79"]
