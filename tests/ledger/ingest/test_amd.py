"""AMD's exporter: partitions, the names of power and temperature, models, and idle cards' cluster."""

import numpy as np
import pytest
from pytest import approx

from gpustats.accounting.timeline import Channel, unpack
from gpustats.ledger.ingest import node_clusters
from gpustats.ledger.models import Capacity, Node
from gpustats.telemetry import dialects, live
from tests.support.ledger import append, job, settle, window
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T


def amd(job_id, index, values, start=T, end=T + HOUR, **labels):
    labels = {"hostname": "n1", "gpu_id": str(index), "job_id": str(job_id), "card_series": "Instinct MI300X"} | labels
    return [
        (labels | {"__name__": name}, [(moment, value) for moment in range(start, end, 30)])
        for name, value in values.items()
        if value is not None
    ]


def card(mode, job_ids, activity, indices=None, serial="692247001282", **labels):
    """One card's partitions. Only the first has a power sensor."""
    series = []
    for partition, (job_id, percent) in enumerate(zip(job_ids, activity, strict=True)):
        values = dict(
            gpu_gfx_activity=percent, gpu_power_usage=0 if partition else 600, gpu_used_vram=10, gpu_total_vram=100
        )
        mine = dict(serial_number=serial, gpu_compute_partition_type=mode, gpu_partition_id=str(partition))
        series += amd(job_id, indices[partition] if indices else partition, values, **mine, **labels)
    return series


def figures(raw_id):
    totals = job(raw_id)
    return totals["gpuHours"], totals["avgUtilization"], totals["energyKwh"]


@pytest.mark.parametrize("others", [80, 0, None, 65535], ids=["repeated", "false-zero", "absent", "blank"])
def test_a_partitioned_card_is_one_card(others):
    settle(card("cpx", [1] * 8, [80] + [others] * 7), T, T + HOUR)
    assert figures("1") == approx((1, 80, 0.6))
    assert Node.objects.get().cards == 1


def test_an_mi300a_has_six_partitions():
    settle(card("cpx", [1] * 3 + [2] * 3, [80] * 6, card_series="AMD Instinct MI300A"), T, T + HOUR)
    assert figures("1") == figures("2") == approx((0.5, 80, 0.3))


def test_partitions_with_figures_of_their_own_keep_them():
    settle(card("dpx", [1, 2], [0, 90]), T, T + HOUR)
    assert (figures("1"), figures("2")) == (approx((0.5, 0, 0.3)), approx((0.5, 90, 0.3)))


def test_a_job_is_not_blamed_for_partitions_that_nobody_holds():
    settle(card("cpx", ["", "", 1] + [""] * 5, [12] + [0] * 7), T, T + HOUR)
    assert figures("1") == approx((0.125, 96, 0.075))


def test_an_idle_card_has_idle_partitions():
    settle(card("dpx", [1, 2], [0, None]), T, T + HOUR)
    assert job("2")["idleGpuHours"] == approx(0.5)


def test_partitions_are_unmeasured_without_the_cards_activity():
    settle(card("dpx", [1, 2], [None, 0]), T, T + HOUR)
    assert job("2")["avgUtilization"] is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (dict(indices=[0, 1], serial="71"), dict(indices=[2, 3], serial="72")),
        (dict(indices=[0, 2], serial="71"), dict(indices=[1, 3], serial="72")),
        (dict(indices=[0, 1], serial="N/A"), dict(indices=[2, 3], serial="N/A")),
    ],
    ids=["in-a-row", "interleaved", "no-serial"],
)
def test_two_partitioned_cards_stay_apart(first, second):
    settle(card("dpx", [1, 1], [80, 0], **first) + card("dpx", [2, 2], [40, 0], **second), T, T + HOUR)
    assert (figures("1"), figures("2")) == (approx((1, 80, 0.6)), approx((1, 40, 0.6)))
    assert Node.objects.get().cards == 2


def test_the_dies_of_an_mi250x_are_two_gpus():
    labels = dict(card_series="MI250X", serial_number="71", gpu_compute_partition_type="none", gpu_partition_id="0")
    settle(
        [*amd(1, 0, {"gpu_gfx_activity": 90}, **labels), *amd(1, 1, {"gpu_gfx_activity": 70}, **labels)], T, T + HOUR
    )
    assert figures("1")[:2] == approx((2, 80))


@pytest.mark.parametrize(
    "power",
    [
        dict(amd_gpu_package_power=600),
        dict(gpu_average_package_power=600),
        dict(gpu_average_package_power=570, gpu_package_power=590, gpu_power_usage=600),
        dict(gpu_power_usage=0, gpu_package_power=600),
    ],
)
def test_power_counts_once_under_any_of_its_names(power):
    settle(amd(1, 0, {"gpu_gfx_activity": 90} | power), T, T + HOUR)
    assert job("1")["energyKwh"] == approx(0.6)


@pytest.mark.parametrize(("edge", "junction", "shown"), [(50, None, 50), (50, 0, 50), (50, 65, 65), (0, 65, 65)])
def test_the_edge_temperature_stands_in_for_the_junctions(edge, junction, shown):
    values = dict(gpu_gfx_activity=90, gpu_edge_temperature=edge, gpu_junction_temperature=junction)
    [track] = unpack("", "n1", T, window(amd(1, 0, values), T, T + HOUR).nodes["", "n1"].timeline)
    assert np.all(track.values[Channel.TEMPERATURE] == shown)


@pytest.mark.parametrize(
    ("card_model", "card_series", "model"),
    [
        ("", "AMD Instinct MI210", "AMD Instinct MI210"),
        ("0x74a1", "AMD Instinct MI300X", "AMD Instinct MI300X"),
        ("102-G30211-0C", "AMD Instinct MI300X OAM", "AMD Instinct MI300X OAM"),
        ("102-G30211-0C", "", "102-G30211-0C"),
        ("MI300X", "Aqua Vanjaram", "MI300X"),
    ],
)
def test_the_model_is_a_name_where_there_is_one(card_model, card_series, model):
    source = dialects.describe({"card_model": card_model, "card_series": card_series}, "gpu_gfx_activity")
    assert source.device.model == model


def node_with_one_job(start, end):
    """What a read of this time returns of two cards. A job has the first from 00:30 to 01:30."""
    idle = {"gpu_gfx_activity": 0}
    series = [
        *amd("", 0, idle, T, T + 1800),
        *amd(1, 0, {"gpu_gfx_activity": 90}, T + 1800, T + 5400, cluster_name="hpc"),
        *amd("", 0, idle, T + 5400, T + 3 * HOUR),
        *amd("", 1, idle, T, T + 3 * HOUR),
    ]
    return [(labels, [pair for pair in samples if start - 60 < pair[0] < end + 60]) for labels, samples in series]


def settle_node_with_one_job():
    for hour in range(T, T + 3 * HOUR, HOUR):
        settle(node_with_one_job(hour, hour + HOUR), hour, hour + HOUR)


def assert_one_node():
    assert list(Node.objects.values_list("cluster", "name", "cards", "first_seen")) == [("hpc", "n1", 2, T)]
    assert sum(row.busy + row.unused + row.free for row in Capacity.objects.all()) == approx(6 * HOUR)
    assert job("1")["gpuHours"] == approx(1)


def test_idle_cards_stay_in_their_nodes_cluster():
    settle_node_with_one_job()
    assert_one_node()
    assert set(Capacity.objects.values_list("cluster", flat=True)) == {"hpc"}


def test_a_node_that_was_first_captured_idle_is_one_node():
    for start in range(T, T + 3 * HOUR, 600):
        append(node_with_one_job(start, start + 600), start, start + 600)
    assert_one_node()
    settle_node_with_one_job()
    assert_one_node()


def asker(series):
    """Answers like Prometheus, for the two selectors that matter here."""

    def ask(query):
        chosen = [labels | {"value": samples[-1][1]} for labels, samples in series]
        if "job_id" in query or "hpc_job" in query:
            chosen = [labels for labels in chosen if "job_id" in query and labels["job_id"] == "2"]
        return [{"value": [T, str(labels.pop("value"))], "metric": labels} for labels in chosen]

    return ask


def test_a_running_job_on_a_later_partition_has_its_cards_activity():
    [now] = live.devices(asker(card("dpx", [1, 2], [80, 0])), ["2"])
    assert (now.device.name, now.device.fraction, now.utilization) == ("0.1", 0.5, 80)


def test_an_idle_node_is_shown_in_its_cluster():
    settle_node_with_one_job()
    [now] = node_clusters.place_idle_devices(live.devices(asker(amd("", 0, {"gpu_gfx_activity": 0}))))
    assert now.device.cluster == "hpc"
