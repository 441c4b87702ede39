"""A job's cost depends on that job, its time and the prices alone."""

import io
from datetime import date

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from gpustats.access.callers import Caller
from gpustats.ledger.job_search import JobFilter
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.models import Job, Price
from gpustats.ledger.usage import rollups
from gpustats.reports.usage import columns, usage_shape
from tests.support.cluster import Device, Run, publish, relabel
from tests.support.ledger import gpus, job, record, settle
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T

A100, H100, H100_PCIE = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"
DAY = 24 * HOUR
GROUPINGS = ["user", "account", "partition", "qos", "cluster", "model", "node", "day", "job"]


@pytest.fixture(autouse=True)
def _prices(_database):
    for model, amount in (("A100", 1.5), ("H100", 2.5)):
        Price.objects.create(model=model, per_gpu_hour=amount, since=date(2020, 1, 1))


def show(devices, start, raw_id="0", overwrite=False):
    """The exporter reports these cards for half an hour."""
    series = publish([Run(raw_id, devices, start, start + 1800, 50, all_metrics=False)])
    settle(series, start, start + HOUR, overwrite)
    changed_runs.catch_up()


def usage(by, **filters):
    rows = usage_shape(Caller("root", "admin"), JobFilter(**filters), by)["results"]
    return {row["key"]: row for row in rows}


def listed(model):
    return sorted(JobFilter(model=model).apply(Job.objects.all()).values_list("raw_id", flat=True))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
@pytest.mark.parametrize("records_first", [True, False])
def test_untyped_run_has_what_its_node_held_at_the_time(order, records_first):
    cards = [(A100, T - 9 * DAY), (H100, T - 6 * DAY), (A100, T - 3 * DAY)]

    def import_runs():
        for raw_id, days_ago in (("1", 10), ("2", 8), ("3", 5), ("4", 2)):
            record(raw_id, T - days_ago * DAY, T - days_ago * DAY + HOUR, "a")

    if records_first:
        import_runs()
    for index in order:
        model, start = cards[index]
        show(gpus("a", model=model), start)
    if not records_first:
        import_runs()
    assert [job(raw_id)["cost"] for raw_id in "1234"] == [1.5, 1.5, 2.5, 1.5]


@pytest.mark.parametrize(
    ("gres_type", "model", "cost"),
    [
        ("a100", "a100", 1.5),
        ("A100_40gb", "a100_40gb", 1.5),
        ("gtx1080ti", "gtx1080ti", None),
        ("h100", H100, 2.5),
        ("h100_94gb", "h100_94gb", 2.5),
        ("large", H100, 2.5),
    ],
)
def test_gres_type_decides_where_it_names_a_model(gres_type, model, cost):
    record("1", T - 9 * DAY, T - 9 * DAY + HOUR, "a", f"gres/gpu:{gres_type}=1")
    show(gpus("a", model=H100), T)
    expect(job("1"), gpuModel=model, cost=cost)


def test_run_on_two_kinds_of_node_is_split_between_them():
    show(gpus("a", model=A100) + gpus("h", model=H100), T)
    record("1", T + HOUR, T + 2 * HOUR, "a,h", "gres/gpu=4")
    expect(job("1"), cost=2 * 1.5 + 2 * 2.5)
    assert listed("A100") == listed("H100") == ["1"]
    expect(usage("job", model=H100)["1"], allocatedGpuHours=2, cost=5)
    expect(usage("node")["a"], cost=3)


def test_untyped_run_on_a_mixed_node_has_no_model():
    show([Device("a", 0, model=A100), Device("a", 1, model=H100)], T)
    record("1", T + HOUR, T + 2 * HOUR, "a")
    record("2", T + HOUR, T + 2 * HOUR, "a", "gres/gpu:h100=1")
    expect(job("1"), gpuModel="", cost=None, unpricedGpuHours=1)
    expect(job("2"), gpuModel=H100, cost=2.5)


def test_unmeasured_type_does_not_take_the_model_of_the_measured_one():
    show(gpus("a", model=A100), T, raw_id="1")
    record("1", T, T + 1800, "a,h", "gres/gpu:a100=1,gres/gpu:h100=1")
    expect(job("1"), cost=(1.5 + 2.5) / 2)


def test_node_of_the_same_name_in_another_cluster_sets_no_price():
    show(gpus("a", model=A100, cluster="hpc") + gpus("b", model=H100, cluster="west"), T)
    show(gpus("a", model=H100, cluster="west"), T + HOUR)
    for raw_id, cluster, node in (("1", "hpc", "a"), ("2", "west", "a"), ("3", "hpc", "b")):
        record(raw_id, T + 2 * HOUR, T + 3 * HOUR, node, cluster=cluster)
    assert [job(raw_id)["cost"] for raw_id in "123"] == [1.5, 2.5, None]


def test_unlabelled_node_belongs_to_the_cluster_whose_jobs_were_measured_on_it():
    for raw_id, cluster in (("2", "east"), ("3", "west")):
        record(raw_id, T + HOUR, T + 2 * HOUR, "a", cluster=cluster)
    show(gpus("a", model=A100), T, raw_id="1")
    record("1", T, T + 1800, "a", cluster="east")
    assert [job(raw_id)["cost"] for raw_id in "23"] == [1.5, None]


def test_model_that_only_a_wrong_read_showed_is_forgotten():
    record("1", T - DAY, T - DAY + HOUR, "a")
    show(gpus("a", model=H100), T)
    show(gpus("a", model=A100), T, overwrite=True)
    expect(job("1"), cost=1.5)


@pytest.mark.parametrize("is_rolled_up", [False, True])
def test_model_is_one_line_that_leads_to_its_jobs(is_rolled_up):
    start = T - 3 * DAY
    show(gpus("a", model=H100), start, raw_id="1")
    show(gpus("b", model="H100 80GB HBM3"), start + HOUR, raw_id="2")  # an older driver's spelling
    for raw_id, gres_type in (("3", "h100"), ("4", "H100"), ("5", "nvidia_h100_80gb_hbm3_1g.10gb"), ("6", "a10")):
        record(raw_id, start, start + HOUR, "x", f"gres/gpu:{gres_type}=1")
    if is_rolled_up:
        rollups.catch_up()
        assert rollups.within(0, T)
    assert {key: row["jobs"] for key, row in usage("model").items()} == {H100: 5, "a10": 1}
    assert listed(H100) == listed("H100") == listed("h100") == ["1", "2", "3", "4", "5"]
    assert (listed("A10"), listed("A100")) == (["6"], [])


def test_type_that_fits_two_models_is_a_line_of_its_own():
    show(gpus("a", model=H100), T, raw_id="1")
    show(gpus("b", model=H100_PCIE), T + HOUR, raw_id="2")
    record("3", T, T + HOUR, "x", "gres/gpu:h100=1")
    assert {key: listed(key) for key in usage("model")} == {H100: ["1"], H100_PCIE: ["2"], "h100": ["3"]}
    assert listed("H100") == ["1", "2", "3"]


def test_model_that_the_exporter_does_not_name_comes_from_the_type():
    series = relabel(publish([Run("1", gpus("a"), T, T + HOUR, 50)]), modelName="")
    settle(series, T, T + 2 * HOUR)
    record("1", T, T + HOUR, "a", "gres/gpu:a100=1")
    assert list(usage("model")) == ["a100"]
    expect(job("1"), cost=1.5, wastedCost=(0.75, 0.01))


@pytest.mark.parametrize("by", GROUPINGS)
def test_what_has_no_cost_is_counted_under_every_grouping(by):
    Price.objects.create(partition="shared", per_gpu_hour=1, since=date(2020, 1, 1))
    record("1", T, T + HOUR, "a", "gres/gpu:h100=4")
    record("2", T, T + HOUR, "b", "gres/gpu:l40s=4", user="ben")
    record("3", T, T + 2 * HOUR, "c", "gres/shard=2", user="cat", partition="shared")
    rows = usage(by).values()
    assert sum(row["cost"] or 0 for row in rows) == 10
    assert sum(row["unpricedGpuHours"] or 0 for row in rows) == 4
    assert sum(row["unsizedDeviceHours"] for row in rows) == 2
    assert [job(raw_id)["cost"] for raw_id in "123"] == [10, None, None]
    assert columns(by)[-1] == "unsizedDeviceHours"


def test_without_prices_nothing_is_called_unpriced():
    Price.objects.all().delete()
    record("1", T, T + HOUR)
    expect(usage("user")["ana"], cost=None, unpricedGpuHours=None)


def test_price_in_another_letter_case_is_the_same_price():
    record("1", T, T + HOUR, "a", "gres/gpu:h100=1")
    record("2", T, T + HOUR, "a", "gres/gpu:h100=1", partition="Teaching")
    for arguments in (["3", "--model=h100"], ["1", "--partition=TEACHING"], ["0.5", "--partition=teaching"]):
        call_command("price", "set", *arguments, "--from=2020-01-01", stdout=io.StringIO())
    assert (job("1")["cost"], job("2")["cost"], Price.objects.count()) == (3, 0.5, 3)
    with pytest.raises(ValidationError, match="letter case"):
        Price(model="H100", per_gpu_hour=4, since=date(2020, 1, 1)).full_clean()


def test_of_two_stored_spellings_the_one_set_last_holds():
    Price.objects.create(model="h100", per_gpu_hour=3, since=date(2020, 1, 1))
    record("1", T, T + HOUR, "a", "gres/gpu:h100=1")
    expect(job("1"), cost=3)


def test_run_that_names_no_cluster_takes_no_model_from_a_node_name_that_two_clusters_have():
    show(gpus("a", model=A100, cluster="east"), T)
    show(gpus("a", model=H100, cluster="west"), T + HOUR)
    record("1", T + 2 * HOUR, T + 3 * HOUR, "a", cluster="")
    expect(job("1"), gpuModel="", cost=None, unpricedGpuHours=1)
