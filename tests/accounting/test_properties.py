"""What must hold for any samples at all, and any order in which they and Slurm's records arrive."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import pairwise

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpustats.accounting.measurements import SHARED_SUMS
from gpustats.ledger.ingest import slurm
from gpustats.ledger.models import Price
from jobs.record import Record
from tests.support import ledger
from tests.support.cluster import Device, Run, cut, delay, overwrite, publish, relabel
from tests.support.product import HOUR

pytestmark = pytest.mark.slow

T = 1_767_225_600
UTIL = "DCGM_FI_DEV_GPU_UTIL"
PRICE_BY_PARTITION = {"cheap": 1, "dear": 3}
UTILIZATION_BY_HOST = {"a": 80, "b": 25}
# Shrinking a failure takes minutes.
seeded = settings(
    derandomize=True, phases=[Phase.generate], deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
moments = st.integers(-600, 2 * HOUR).map(lambda seconds: T + seconds)
# Together they exceed a card, as old and new layouts may at a reconfiguration.
LAYOUTS = [None, None, None, ("3g.40gb", 1), ("4g.40gb", 2), ("7g.80gb", 0), ("1g.10gb", 9)]


@st.composite
def clusters(draw, layouts=LAYOUTS, damaged=True):
    intervals = {host: draw(st.sampled_from([15, 30, 60])) for host in ("a", "b")}
    runs = []
    for _ in range(draw(st.integers(1, 7))):
        host, start, level = draw(st.sampled_from("ab")), draw(moments), draw(st.integers(0, 100))
        mig = draw(st.sampled_from(layouts))
        devices = [
            Device(host, i, mig=mig, interval=intervals[host]) for i in draw(st.sets(st.integers(0, 1), min_size=1))
        ]
        end = start + draw(st.integers(200, HOUR))
        runs.append(
            Run(draw(st.sampled_from("0123")), devices, start, end, lambda g, t, level=level: level * (t % 420 > 90))
        )
    series = publish(runs)
    if damaged:
        outage, blank = draw(moments), draw(moments)
        series = overwrite(
            cut(series, outage, outage + draw(st.integers(0, 900))), UTIL, blank, blank + 200, 2147483632
        )
        series += delay(relabel(series, replica="b"), draw(st.integers(0, 14))) if draw(st.booleans()) else []
    return series


def totals(windows):
    sums = Counter()
    for window in windows:
        for measurement in window.measurements:
            for name in SHARED_SUMS:
                sums[measurement.raw_id, name] += getattr(measurement, name) * measurement.share
            sums[measurement.raw_id, "readings"] += measurement.readings
    return dict(sums)


def windows_between(cuts):
    edges = sorted({T - HOUR, T, T + HOUR, T + 2 * HOUR, T + 3 * HOUR, T + 4 * HOUR, *cuts})
    return list(pairwise(edges))


@seeded
@given(clusters(), st.lists(moments, max_size=8), st.randoms())
def test_any_windows_in_any_order_give_the_same_totals(series, cuts, rng):
    spans = windows_between(cuts)
    rng.shuffle(spans)
    whole = totals(ledger.window(series, *span) for span in windows_between([]))
    assert totals(ledger.window(series, *span) for span in spans) == pytest.approx(whole, abs=1e-3)


@seeded
@given(clusters())
def test_no_card_yields_more_than_one_gpu_hour_an_hour(series):
    for index in "01":
        card = [(labels, samples) for labels, samples in series if labels["gpu"] == index]
        for span in windows_between([]):
            for node in ledger.window(card, *span).nodes.values():
                gpu_seconds = sum(measurement.gpu_seconds * measurement.share for measurement in node.measurements)
                assert gpu_seconds <= HOUR + 1e-6
                assert node.capacity.sum(axis=0).max() <= 60 + 1e-6


@seeded
@given(clusters(layouts=[None], damaged=False))
def test_gpu_time_is_what_a_plain_loop_over_the_samples_gives(series):
    seen, intervals = defaultdict(lambda: defaultdict(set)), {}
    for labels, samples in series:
        times = [time for time, value in samples if value == value]
        for time in times:
            seen[labels["Hostname"], labels["gpu"]][time].add(labels["hpc_job"])
        intervals[labels["Hostname"]] = times[1] - times[0]
    wanted = Counter()
    for (host, _), by_time in seen.items():
        for time, following in pairwise([*sorted(by_time), float("inf")]):
            held = following - time if following - time <= 2.5 * intervals[host] else intervals[host]
            for job_id in (on_it := by_time[time] - {"0"}) or {""}:
                wanted[job_id] += held / max(len(on_it), 1)
    sums = totals(ledger.window(series, *span) for span in windows_between([]))
    gpu_seconds = {raw_id: value for (raw_id, name), value in sums.items() if name == "gpu_seconds"}
    assert gpu_seconds == pytest.approx(dict(wanted), abs=0.05)


def jobs_after(steps):
    """Returns the jobs that some steps leave in an empty ledger, and empties it again."""
    with transaction.atomic():
        for step in steps:
            step()
        jobs = ledger.jobs()
        transaction.set_rollback(True)
    return jobs


def assert_same_figures(jobs, wanted_jobs, measured_hours_within=1e-5):
    assert [job["jobId"] for job in jobs] == [job["jobId"] for job in wanted_jobs]
    for job, wanted_job in zip(jobs, wanted_jobs, strict=True):
        for name in job.keys() - {"id", "totals"}:
            wanted = wanted_job[name]
            if name in ("cost", "allocatedGpuHours") and wanted:
                wanted = pytest.approx(wanted, abs=1e-5)
            elif isinstance(wanted, float):  # percentages are rounded to a tenth
                wanted = pytest.approx(wanted, abs=measured_hours_within if "Hours" in name else 0.101)
            assert job[name] == wanted, (job["jobId"], name)


def captures(series, cuts):
    return [partial(ledger.append, series, *span) for span in windows_between(cuts)]


def backfills(series):
    return [partial(ledger.settle, series, *span) for span in windows_between([])]


@pytest.mark.django_db
@settings(seeded, max_examples=12)
@given(clusters(), st.lists(moments, max_size=12), st.randoms())
def test_stored_jobs_are_the_same_whether_captured_in_steps_or_settled_in_any_order(series, cuts, rng):
    twice_over = backfills(series) * 2
    rng.shuffle(twice_over)
    assert_same_figures(jobs_after(captures(series, cuts)), jobs_after(twice_over))


@st.composite
def slurm_clusters(draw):
    """Returns series, and the last record of each run. Jobs may share a card, be requeued, and miss their epilog."""
    runs = []
    records = []
    for raw_id in "123"[: draw(st.integers(1, 3))]:
        submit = T + draw(st.integers(-600, HOUR))
        for state in draw(st.sampled_from([["COMPLETED"], ["REQUEUED", "COMPLETED"]])):
            host = draw(st.sampled_from("ab"))
            devices = ledger.gpus(host, draw(st.integers(1, 2)))
            start = submit + draw(st.integers(120, 900))
            end = start + draw(st.integers(300, HOUR))
            stale_seconds = draw(st.sampled_from([0, 0, 900])) if state == "COMPLETED" else 0
            runs.append(Run(raw_id, devices, start, end + stale_seconds, UTILIZATION_BY_HOST[host]))
            record = Record(cluster="hpc", job_id=raw_id, display_id=raw_id, user="ana", state=state, nodes=host)
            record.submit, record.start, record.end, record.seen_at = submit, start, end, end
            record.alloc_tres = f"gres/gpu={len(devices)}"
            record.account = draw(st.sampled_from(["physics", "vision"]))
            record.partition = draw(st.sampled_from(sorted(PRICE_BY_PARTITION)))
            records.append(record)
            submit = end
    outage = draw(moments)
    return cut(publish(runs), outage, outage + draw(st.integers(0, 900))), records


def while_running(record, part):
    """Returns what Slurm said of a run when a part of its time had passed."""
    seen_at = record.start + int(part * (record.end - record.start))
    return replace(record, state="RUNNING", end=None, seen_at=seen_at)


def allocation_costs(records):
    costs = Counter()
    for record in records:
        gpu_count = int(record.alloc_tres.removeprefix("gres/gpu="))
        costs[record.job_id] += gpu_count * (record.end - record.start) / HOUR * PRICE_BY_PARTITION[record.partition]
    return dict(costs)


@pytest.mark.django_db
@settings(seeded, max_examples=10)
@given(slurm_clusters(), st.lists(moments, max_size=6), st.randoms(use_true_random=True))
def test_no_figure_or_cost_depends_on_when_slurms_records_arrive(cluster, cuts, rng):
    series, records = cluster
    for partition, price in PRICE_BY_PARTITION.items():
        Price.objects.get_or_create(partition=partition, per_gpu_hour=price, since=date(2020, 1, 1))
    wanted_jobs = jobs_after([*backfills(series), partial(slurm.load, records)])
    costs = {job["jobId"]: job["cost"] for job in wanted_jobs}
    assert costs == pytest.approx(allocation_costs(records), abs=1e-5)

    arrivals = rng.sample(backfills(series), 2)
    for record in records:
        for version in (while_running(record, 0.3), while_running(record, 0.6), record):
            arrivals.append(partial(slurm.load, [version]))
    steps = captures(series, cuts)  # which alone keep their order
    for arrival in arrivals:
        steps.insert(rng.randint(0, len(steps)), arrival)
    # Where a run's edge cuts a measurement, the halves come from the timeline, which is rounded.
    assert_same_figures(jobs_after(steps), wanted_jobs, measured_hours_within=1 / HOUR)
