"""Which measurements make one job, and what is kept of it."""

from gpustats.ledger import job_search, timelines
from gpustats.ledger.models import Hour, Job, Node
from gpustats.reports.jobs import device_shape, timeline_shape
from tests.support.cluster import Run, cut, publish, relabel
from tests.support.ledger import append, gpus, hours, job, jobs, record, settle
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T

DAY = 24 * HOUR


def settle_hour(start, utilization=50):
    settle(publish([Run("1", gpus("a"), start, start + 3000, utilization)]), start, start + HOUR)


def test_id_seen_again_after_14_silent_days_is_another_job():
    settle_hour(T, 90)
    settle_hour(T - 15 * DAY, 10)
    assert [found["avgUtilization"] for found in jobs()] == [10, 90]


def test_both_ids_resolve_when_late_data_merges_two_jobs():
    settle_hour(T)
    settle_hour(T - 20 * DAY)
    ids = [found["id"] for found in jobs()]
    settle_hour(T - 10 * DAY)
    assert {job_search.by_our_id(Job.objects.all(), our_id).id for our_id in ids} == {job("1")["id"]}


def test_id_resolves_when_a_job_is_split():
    for days in (20, 10, 0):
        settle_hour(T - days * DAY)
    our_id = job("1")["id"]
    settle([], T - 10 * DAY, T - 10 * DAY + HOUR, overwrite=True)
    assert len(jobs()) == 2 and our_id in [found["id"] for found in jobs()]


def test_gap_stops_counting_as_held_when_another_job_turns_out_to_fill_it():
    series = publish(
        [Run(raw_id, gpus("a"), T + i * HOUR, T + (i + 1) * HOUR - 60, 50) for i, raw_id in enumerate("121")]
    )
    settle(series, T, T + HOUR)
    settle(series, T + 2 * HOUR, T + 3 * HOUR)
    expect(job("1"), coveragePct=(66, 1))
    settle(series, T + HOUR, T + 2 * HOUR)
    expect(job("1"), coveragePct=(98.3, 0.5))


def test_hour_that_only_the_reading_before_it_reaches_into_is_read_again():
    settle(publish([Run("1", gpus("a"), T, T + HOUR, 50)]), T, T + 2 * HOUR)
    assert [hour.sources for hour in Hour.objects.order_by("start")] == [["test"], []]


def test_node_renamed_between_capture_and_settling_counts_once():
    series = publish([Run("1", gpus("a"), T, T + HOUR, 50)])
    append(series, T, T + 1800)
    settle(relabel(series, Hostname="b"), T, T + HOUR)
    expect(job("1"), gpuHours=hours(1), nodeNames=["b"])
    assert [node.name for node in Node.objects.all()] == ["b"]


def test_timeline_shows_each_minute_with_gaps_as_gaps():
    run = Run("1", gpus("a", 2), T - 600, T + HOUR, lambda gpu, t: [90, 30][gpu], memory_pct=25, watts=250)
    series = cut(publish([run]), T + 600, T + 1200)
    for start, end in [(0, 95), (95, 1000), (1000, 1800)]:
        append(series, T + start, T + end)
    found = timelines.of_job(Job.objects.get(), 1500)
    shape = timeline_shape(found)
    assert shape["times"] == list(range(T, T + 1800, 60))
    first = shape["devices"][0]
    assert first["utilization"][:10] == [90] * 10 and first["utilization"][11:20] == [None] * 9
    assert [first[name][1] for name in ("memoryPct", "powerWatts", "temperatureC", "tensorPct")] == [25, 250, 65, 36]
    expect(device_shape(found.devices[1]), gpu="1", avgUtilization=30, memoryMiB=80_000, measuredHours=hours(1 / 3))
    assert timeline_shape(timelines.of_job(Job.objects.get(), 10))["stepSeconds"] == 180


def test_timeline_shows_an_outage_at_the_end_of_the_job():
    settle(publish([Run("1", gpus("a"), T, T + 600, 50)]), T, T + HOUR)
    record("1", T, T + HOUR)
    (device,) = timeline_shape(timelines.of_job(Job.objects.get(), 1500))["devices"]
    assert device["utilization"][:10] == [50] * 10 and device["utilization"][11:] == [None] * 49


def test_only_a_change_of_xid_is_an_event():
    series = publish([Run("1", gpus("a", 2), T, T + 2 * HOUR, 50)])
    for labels, samples in [one for one in series if one[0]["__name__"].endswith("GPU_UTIL")]:
        codes = [(t, 43 if labels["gpu"] == "0" or t < T + HOUR else 79) for t, value in samples if value == value]
        series.append((labels | {"__name__": "DCGM_FI_DEV_XID_ERRORS"}, codes))
    for _ in range(2):
        settle(series, T, T + 2 * HOUR)
    (event,) = timeline_shape(timelines.of_job(Job.objects.get(), 1500))["events"]
    assert (event["gpu"], event["xid"], event["time"][:16]) == ("1", 79, iso(T + HOUR)[:16])
