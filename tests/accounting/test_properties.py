"""What must hold for any samples at all."""

from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpustats.accounting.measurements import SHARED_SUMS
from tests.support import ledger
from tests.support.cluster import Device, Run, cut, delay, overwrite, publish, relabel
from tests.support.product import HOUR

pytestmark = pytest.mark.slow

T = 1_767_225_600
UTIL = "DCGM_FI_DEV_GPU_UTIL"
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
    for one in (one for window in windows for one in window.measurements):
        for name in SHARED_SUMS:
            sums[one.raw_id, name] += getattr(one, name) * one.share
        sums[one.raw_id, "readings"] += one.readings
    return dict(sums)


def windows_between(cuts):
    edges = sorted({T - HOUR, T, T + HOUR, T + 2 * HOUR, T + 3 * HOUR, T + 4 * HOUR, *cuts})
    return list(pairwise(edges))


@seeded
@given(clusters(), st.lists(moments, max_size=8), st.randoms())
def test_any_windows_in_any_order_give_the_same_totals(series, cuts, rng):
    pieces = windows_between(cuts)
    rng.shuffle(pieces)
    whole = totals(ledger.window(series, *piece) for piece in windows_between([]))
    assert totals(ledger.window(series, *piece) for piece in pieces) == pytest.approx(whole, abs=1e-3)


@seeded
@given(clusters())
def test_no_card_yields_more_than_one_gpu_hour_an_hour(series):
    for index in "01":
        card = [one for one in series if one[0]["gpu"] == index]
        for piece in windows_between([]):
            for node in ledger.window(card, *piece).nodes.values():
                assert sum(one.gpu_seconds * one.share for one in node.measurements) <= HOUR + 1e-6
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
    found = totals(ledger.window(series, *piece) for piece in windows_between([]))
    assert {key[0]: value for key, value in found.items() if key[1] == "gpu_seconds"} == pytest.approx(
        dict(wanted), abs=0.05
    )


@pytest.mark.django_db
@settings(seeded, max_examples=25)
@given(clusters(), st.lists(moments, max_size=12), st.randoms())
def test_stored_jobs_are_the_same_whether_captured_in_steps_or_settled_in_any_order(series, cuts, rng):
    def stored(work):
        with transaction.atomic():
            work()
            found = {(job["jobId"], k): v for job in ledger.jobs() for k, v in job.items() if k not in ("id", "totals")}
            transaction.set_rollback(True)
        return {
            key: pytest.approx(value, abs=0.101 if "Hours" not in key[1] else 1e-5)
            if isinstance(value, float)
            else value
            for key, value in found.items()
        }

    def capture():
        for piece in windows_between(cuts):
            ledger.append(series, *piece)

    def settle():
        pieces = windows_between([]) * 2
        rng.shuffle(pieces)
        for piece in pieces:
            ledger.settle(series, *piece)

    captured, settled = stored(capture), stored(settle)
    assert captured.keys() == settled.keys()
    for key, value in captured.items():
        assert getattr(value, "expected", value) == settled[key], key
