"""Planning, on ten hours of a small cluster."""

import csv
import io
import time
from datetime import date

import pytest
from django.utils.html import strip_tags

from gpustats.accounting.health.signs import Kind
from gpustats.fleet import losses
from gpustats.ledger import upkeep
from gpustats.ledger.health import checking
from gpustats.ledger.ingest import slurm_nodes
from gpustats.ledger.models import Price, Sign, State
from jobs.models import Cluster
from jobs.nodes import Node
from tests.support import ledger
from tests.support.health import ran
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.sacct import load, row
from tests.support.sensors import XID, sensor
from tests.web.conftest import signed_in  # noqa: F401

# ruff: noqa: F811
pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
A100 = "NVIDIA A100-SXM4-80GB"
H100 = "NVIDIA H100 80GB HBM3"
KEPT_FIELDS = ("card", "cluster", "node", "gpu", "value", "total")
END = 10 * HOUR
RANGE = {"from": iso(T), "to": iso(T + END)}


def about(value):
    return value, 0.05


def slurm_ran(job_id, node, gres, start, end, eligible=None, **columns):
    submit = T + (start if eligible is None else eligible)
    tres = f"cpu=8,gres/gpu={gres.partition('=')[2]},gres/gpu:{gres}"
    times = dict(start=T + start, seconds=end - start, Submit=submit, Eligible=submit)
    return row(job_id, NodeList=node, AllocTRES=tres, ReqTRES=tres, Partition=node, **times | columns)


@pytest.fixture
def site(settings, monkeypatch):
    """Two H100s are always held, with as many queued for half the time. Each of six A100s loses time its own way."""
    settings.PROMETHEUS_URL = ""
    monkeypatch.setattr(time, "time", lambda: T + END + HOUR)
    h100s = ledger.gpus("h", 2, model=H100)
    idle, small, broken, spare = (ledger.gpus(node) for node in ("idle", "small", "broken", "spare"))
    series = ran("1", h100s, -HOUR, 5 * HOUR, 80) + ran("2", h100s, 5 * HOUR, END + 60, 80)
    series += ran("3", idle, 0, END, 0) + ran("4", small, 0, END, 5, memory_pct=5)
    series += ran("5", broken, 0, END, lambda _, t: 100 * (t < 8 * HOUR))
    series += sensor(XID, "5", broken[0], 0, END, lambda t: 79 * (t >= 8 * HOUR))
    series += ran("0", spare, -HOUR, 6 * HOUR, 0) + ran("6", spare, 6 * HOUR, END, 100)
    series += ran("0", ledger.gpus("out", 2), -HOUR, END + 60, 0)
    ledger.settle(series, T, T + END)
    State.objects.update(horizon=T + END)
    load(
        slurm_ran(1, "h", "h100=2", 0, 5 * HOUR),
        slurm_ran(2, "h", "h100=2", 5 * HOUR, END, eligible=0),
        slurm_ran(3, "idle", "a100=1", 0, END),
        slurm_ran(4, "small", "a100=1", 0, END),
        slurm_ran(5, "broken", "a100=1", 0, END),
        slurm_ran(6, "spare", "a100=1", 6 * HOUR, END, eligible=5 * HOUR),
    )
    nodes = [Node("out", "gpu:a100:2", "out", "drained", "fan", T), Node("spare", "gpu:a100:1", "spare", "", "", None)]
    for moment in range(T, T + END + 1, 600):
        slurm_nodes.store("hpc", nodes, moment)
    Cluster.objects.update(synced_until=T + END)
    Price.objects.create(per_gpu_hour="2", since=date(2020, 1, 1))
    checking.catch_up()
    # The gauge stays at 79, which a Prometheus would have told.
    Sign.objects.create(
        **Sign.objects.values(*KEPT_FIELDS).get(kind=Kind.XID), kind=Kind.XID_SHOWN, start=T + 8 * HOUR, end=T + END
    )
    upkeep.catch_up()


def plan(client, query=RANGE):
    reply = client.get("/api/v1/planning", query).json()
    return reply | {row["key"]: row for row in reply["results"]}


def test_demand_is_set_against_supply(site, signed_in):
    reply = plan(signed_in("viewer"))
    assert [row["key"] for row in reply["results"]] == [H100, A100]
    expect(reply[H100], cards=about(2), heldCards=2, queuedCards=1, demandPct=(150, 0.5), busyPct=(80, 0.1))
    expect(reply[H100], jobs=2, medianWaitHours=2.5, p90WaitHours=4.5)
    expect(reply[A100], cards=about(6), heldCards=3.4, queuedCards=0.1)


def test_every_hour_has_one_cause_and_a_worth(site, signed_in):
    viewer = signed_in("viewer")
    a100 = plan(viewer)[A100]
    expect(a100, busyGpuHours=about(12.5), fixableGpuHours=about(10), sickCardGpuHours=about(2))
    expect(a100, oversizedGpuHours=about(10 * 6 / 7), otherUnusedGpuHours=about(9.5 - 10 * 6 / 7))
    expect(a100, outOfServiceGpuHours=about(20), freeWhileWaitingGpuHours=about(1), freeGpuHours=about(5))
    whole = viewer.get("/api/v1/capacity", RANGE | {"model": "a100"}).json()["total"]
    parts = sum(whole[part] for part in ("busy", "unused", "unlabelled", "free", "unmeasured"))
    assert sum(hours for name, hours in a100.items() if name.endswith("GpuHours")) == pytest.approx(parts, abs=0.001)
    expect(a100, rate=2, fixableCards=about(1), fixableCost=(20, 0.1), repairableCards=about(2.2))
    expect(a100, repairableCost=(44, 0.2), schedulableCards=about(0.1), oversizedCards=about(6 / 7))


def test_a_range_beyond_what_is_known_does_not_thin_the_means(site, signed_in):
    reply = plan(signed_in("viewer"), {"from": "2015-01-01", "to": "2100-01-01"})
    expect(reply[H100], cards=about(2), heldCards=2, queuedCards=1)
    assert (reply["recordsFrom"], reply["recordsTo"]) == (iso(T), iso(T + END))


def test_an_imported_file_alone_gives_demand_and_leaves_the_rest_unknown(signed_in):
    load(slurm_ran(1, "h", "h100=2", 0, 5 * HOUR), slurm_ran(2, "h", "h100=2", 5 * HOUR, END, eligible=0))
    Cluster.objects.update(synced_until=T + END)
    (h100,) = plan(signed_in("admin"))["results"]
    expect(h100, heldCards=2, queuedCards=1, cards=None, demandPct=None, busyPct=None, fixableCost=None)
    assert "supply and lost hours are unknown" in signed_in("admin").get("/planning", RANGE).text


def test_findings_never_explain_more_than_was_unused():
    parts = dict(busy=90, unused=10, unlabelled=0, free=0, unmeasured=0)
    unknown = dict(out_of_service=None, out_and_free=None, free_while_waiting=None)
    causes = losses.causes(parts, unknown, {"idle-end": 30, "oversized": 10})
    assert (causes.fixable, causes.oversized, causes.other_unused, causes.out_of_service) == (7.5, 2.5, 0, None)


def test_the_page_and_its_csv_are_for_admins_and_viewers(site, signed_in):
    viewer = signed_in("viewer")
    words = " ".join(strip_tags(viewer.get("/planning", RANGE).text.replace("</td>", " ")).split())
    assert "H100 80GB HBM3 2.00 2.00 1.00 150." in words
    assert "It is an upper limit" in words
    text = viewer.get("/api/v1/planning", RANGE | {"format": "csv"}).getvalue().decode()
    assert [line["heldCards"] for line in csv.DictReader(io.StringIO(text))] == ["2", "3.4"]
    assert "Nothing is known" in viewer.get("/planning?from=2001-01-01&to=2001-02-01").text
    assert viewer.get("/planning?from=soon").status_code == 400
    for path in ("/planning", "/api/v1/planning"):
        assert signed_in("leader").get(path).status_code == 403
