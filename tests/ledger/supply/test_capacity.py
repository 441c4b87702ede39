"""Capacity by model, the dated inventory, and the GPUs that were out of service or free while jobs waited."""

import pytest

from gpustats.ledger.ingest import slurm, slurm_nodes
from gpustats.ledger.models import CapacityDay, SlurmNode, Task
from gpustats.ledger.supply import days
from gpustats.lib.times import DAY
from gpustats.reports import capacity
from jobs import nodes
from jobs.errors import Refused
from jobs.models import Run as SlurmRun
from jobs.models import Wait
from tests.jobs.samples import parse, sacct
from tests.ledger.usage.test_usage import get  # noqa: F401
from tests.support.cluster import Run, publish, relabel
from tests.support.ledger import gpus, hours, record, settle
from tests.support.product import HOUR, expect, iso

T = 1_772_323_200  # 2026-03-01
A100 = "NVIDIA A100-SXM4-80GB"
H100 = "NVIDIA H100 80GB HBM3"


def measure(*runs, until=4):
    settle(publish(runs), T - HOUR, T + until * HOUR)


def run(job, devices, start, end, utilization=0):
    return Run(job, devices, T + start * HOUR, T + end * HOUR, utilization, all_metrics=False)


@pytest.fixture
def two_models():
    """Node a has two A100s, which job 1 holds for the first hour. Node h has two free H100s."""
    a = gpus("a", 2)
    measure(run("1", a, -1, 1, 50), run("0", a, 1, 5), run("0", gpus("h", 2, model=H100), -1, 5))
    record("1", T - HOUR, T + HOUR, "a", "gres/gpu=2")


def node(name, gres="gpu:a100:2", state="", since=None, partitions="gpu"):
    return nodes.Node(name, gres, partitions, state, "bad fan" if state else "", since and int(T + since * HOUR))


def read(start, end, *listed):
    for moment in range(int(T + start * HOUR), int(T + end * HOUR) + 1, 600):
        slurm_nodes.store("hpc", list(listed), moment)


def by_model(start=0, end=4):
    reply = capacity.shape_by_model(T + start * HOUR, T + end * HOUR, None, None)
    return {row["key"]: row for row in reply["results"]}


def total(start=0, end=4, model=None):
    return capacity.shape_over_time(T + start * HOUR, T + end * HOUR, None, model)["total"]


def waited(job, start, end, tres, reasons=(), **fields):
    """Stores a run that waited from `start` to `end`, and was then cancelled."""
    times = dict(submit=T - HOUR, eligible=T + start * HOUR, req_tres=tres, has_gpus=True, state="CANCELLED")
    record(job, None, T + end * HOUR, "", "", **times | fields)
    for hour, reason in reasons:
        seen = T + hour * HOUR
        Wait.objects.create(run=SlurmRun.objects.get(job_id=job), reason=reason, first_seen=seen, last_seen=seen)


def test_models_add_up_to_the_whole_and_unknown_is_not_zero(two_models, get):  # noqa: F811
    SlurmRun.objects.all().delete()  # so that nothing is known of waits
    query = f"capacity?from={iso(T)}&to={iso(T + 4 * HOUR)}"
    rows = {row["key"]: row for row in get(f"{query}&by=model")["results"]}
    expect(rows[A100], busy=hours(1), unused=hours(1), free=hours(6, 2), outOfService=None, freeWhileWaiting=None)
    expect(rows[H100], busy=0, free=hours(8), unmeasured=hours(0), nodesReadPct=0)
    whole = get(query)["total"]
    for part in capacity.PARTS:
        assert sum(row[part] for row in rows.values()) == pytest.approx(whole[part], abs=1e-4)
    assert get(f"{query}&model=h100")["total"]["free"] == rows[H100]["free"]
    assert get(f"{query}&model=v100&by=model")["results"] == []
    assert get(f"{query}&by=model&format=csv")[0][:3] == ["key", "start", "end"]
    assert get(f"{query}&format=csv")[0][6:] == ["unmeasured", "outOfService", "freeWhileWaiting", "nodesReadPct"]


@pytest.mark.parametrize("hour_order", [range(-1, 4), range(3, -2, -1)])
def test_adding_swapping_and_losing_cards_leaves_the_past_alone(hour_order):
    added = [run("0", gpus("a", 2), -1, 5), run("0", gpus("a", 4)[2:], 2.5, 5)]
    swapped_out = [run("0", gpus("b", 4), -1, 1.5)]
    swapped_in = relabel(publish([run("0", gpus("b", 2, model=H100), 2, 5)]), UUID="{UUID}-new")
    lost = [run("0", gpus("c", 1, model="Tesla T4"), -1, 5), run("0", gpus("c", 2, model="Tesla T4")[1:], -1, 3)]
    for hour in hour_order:
        settle(publish(added + swapped_out + lost) + swapped_in, T + hour * HOUR, T + (hour + 1) * HOUR)
    expect(total(0, 1), free=hours(8), unmeasured=hours(0))
    rows = by_model()
    expect(rows[A100], free=hours(17, 6), unmeasured=hours(2, 6))  # b was off for half an hour
    expect(rows[H100], free=hours(4, 2), unmeasured=hours(0))
    expect(rows["Tesla T4"], free=hours(7), unmeasured=hours(1))


def test_a_draining_nodes_gpus_are_out_of_service_once_its_job_has_left(two_models):
    read(0, 3, node("a", state="drained", since=-0.5), node("h", "gpu:h100:2"))
    read(3, 4, node("a"), node("h", "gpu:h100:2"))
    rows = by_model()
    expect(rows[A100], outOfService=hours(4, 2), free=hours(6, 2), nodesReadPct=100)
    expect(rows[H100], outOfService=0)
    assert list(SlurmNode.objects.filter(name="a").order_by("start").values_list("state", "end")) == [
        ("drained", T + 3 * HOUR),
        ("", None),
    ]


def test_a_node_that_only_slurm_has_is_unmeasured_and_its_job_is_not_out(two_models):
    record("2", T, T + HOUR, "x", "gres/gpu:h100=3")
    read(0, 4, node("a"), node("x", "gpu:h100:4", "drained"), node("m", "gpu:a100_1g.10gb:7"))
    rows = by_model()
    expect(rows[H100], unmeasured=hours(16), outOfService=hours(13))
    expect(rows[A100], unmeasured=hours(4), outOfService=0)
    expect(total(), unmeasured=hours(20), outOfService=hours(13))
    expect(total(-1, 0), unmeasured=hours(0, 4), outOfService=None)


def test_a_break_in_reading_is_unknown_but_for_what_slurm_dates(two_models):
    read(0, 0.5, node("a"), node("h", "gpu:h100:2", "maintenance"))
    read(3.5, 4, node("a", state="down", since=3), node("h", "gpu:h100:2", "maintenance"))
    expect(total(1, 2.5), outOfService=None, nodesReadPct=0)
    rows = by_model()
    expect(rows[A100], outOfService=hours(2), nodesReadPct=(25.8, 0.1))
    expect(rows[H100], outOfService=hours(2))


def test_nodes_that_exporters_name_otherwise_do_not_count_twice(two_models):
    read(0, 4, node("slurm-a", state="down"), node("slurm-h"))
    expect(total(), unmeasured=hours(0), outOfService=None)


def test_free_gpus_count_only_while_a_job_that_could_use_them_waits_for_resources(two_models):
    read(0, 4, node("a"), node("h", "gpu:h100:2", partitions="big,gpu"))
    waited("2", 0, 2, "gres/gpu:a100=4", [(0.1, "Resources"), (1.5, "QOSMaxGRESPerUser")])
    waited("3", 1, 1.25, "gres/gpu:a100=4", [(1, "Priority")])  # at the same time
    waited("4", 3, 4, "gres/gpu=4", partition="big")
    waited("5", 0, 4, "gres/gpu=4", eligible=None)  # held
    waited("6", 0, 4, "gres/gpu=4", cluster="other")
    rows = by_model()
    expect(rows[A100], freeWhileWaiting=hours(1, 2))
    expect(rows[H100], freeWhileWaiting=hours(2))
    expect(total(), freeWhileWaiting=hours(3, 2))


def test_a_gpu_is_not_both_out_of_service_and_free_while_waiting(two_models):
    read(0, 4, node("a", state="drained"), node("h", "gpu:h100:2"))
    waited("2", 2, 4, "gres/gpu=4")
    rows = by_model()
    expect(rows[A100], outOfService=hours(6, 2), freeWhileWaiting=0)
    expect(rows[H100], outOfService=0, freeWhileWaiting=hours(4))


def imported(job, reason):
    times = dict(Submit="2026-03-01T00:00:00", Eligible="2026-03-01T01:00:00", Start="2026-03-01T03:00:00")
    cells = dict(JobID=job, JobIDRaw=job, NodeList="h", End="2026-03-01T03:00:01", Reason=reason)
    slurm.load(parse(sacct(times | cells)))


def test_cached_days_give_the_same_figures_and_give_way_to_news(two_models, monkeypatch):
    settle([], T + DAY, T + DAY + HOUR)
    read(0, 4, node("a", state="drained"), node("h", "gpu:h100:2"))
    waited("2", 0, 1, "gres/gpu=1")
    fresh = by_model(0, 24)
    days.catch_up()
    with monkeypatch.context() as patch:
        patch.delattr(days.minutes, "of_day")
        assert by_model(0, 24) == {key: pytest.approx(row, abs=1e-4) for key, row in fresh.items()}

    imported(3, "None")
    expect(by_model(0, 24)[H100], freeWhileWaiting=hours(6))
    days.catch_up()
    settle(publish([run("0", gpus("t", model="Tesla T4"), 2, 3)]), T + 2 * HOUR, T + 3 * HOUR)
    assert list(CapacityDay.objects.values_list("start", flat=True)) == [T - DAY]
    expect(by_model(0, 24)["Tesla T4"], free=hours(1))


def test_an_imported_wait_goes_by_where_the_job_ran(two_models):
    imported(3, "None")
    rows = by_model()
    expect(rows[H100], freeWhileWaiting=hours(4), outOfService=None)
    expect(rows[A100], freeWhileWaiting=0)


def test_a_clock_that_was_ahead_and_an_unnamed_cluster_leave_one_history():
    slurm_nodes.store("", [node("a")], T)
    slurm_nodes.store("hpc", [node("a", state="down")], T + DAY)
    slurm_nodes.store("", [node("a")], T + 60)
    assert set(SlurmNode.objects.values_list("cluster", "state")) == {("hpc", "")}
    assert SlurmNode.objects.get(end=None).start == T + 60


def test_nodes_that_cannot_be_read_are_a_failed_task_of_their_own():
    class Source:
        def nodes(self):
            raise Refused("Slurm refused sinfo")

    slurm_nodes.read(Source(), "hpc")
    assert "refused" in Task.objects.get(name="slurm nodes").error


@pytest.mark.parametrize(
    "words, state",
    [
        ("mixed+drain", "drained"),
        ("down+drain+not_responding", "down"),
        ("idle+maintenance+reserved", "maintenance"),
        ("idle+not_responding", "not responding"),
        ("idle+powered_down+not_responding", ""),
        ("allocated+reserved", ""),
    ],
)
def test_both_sources_give_a_state(words, state):
    gres = "gpu:a100:4(S:0-1),gpu:2(S:0),shard:a100:8"
    text = f"g|b|{words}|{gres}|{T}|a | b\ng|a|{words}|{gres}|{T}|a | b\nc|a|idle|(null)|Unknown|none\n"
    reply = dict(name="g", gres=gres, partitions=["b", "a"], reason="a | b", reason_changed_at=T)
    first, *flags = words.upper().split("+")
    [found] = nodes.from_sinfo(text)
    assert nodes.from_reply({"nodes": [reply | {"state": [first, *flags]}]}) == [found]
    assert nodes.from_reply({"nodes": [reply | {"state": first.lower(), "state_flags": flags}]}) == [found]
    assert (found.state, found.partitions, nodes.gpus(found.gres)) == (state, "a,b", {"a100": 4, "": 2})
    assert (found.reason, found.reason_at) == (("a | b", T) if state else ("", None))
