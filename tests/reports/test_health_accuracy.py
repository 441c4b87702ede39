"""Precision and recall of `faulty` and `throttled`, on a seeded, noisy, simulated cluster."""

import random

import pytest

from gpustats.ledger.models import Card
from gpustats.reports.cards import card_shapes
from tests.support.cluster import Device, cut, delay, relabel
from tests.support.health import CLOCK, HEAT, REMAP_FAILURE, backfill, ran
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import POWER, XID, sensor, without
from tests.support.services import prometheus, write

END = 2 * HOUR
BLANK = 2147483632
# Full speed, the slowest that its power limit makes it, and that limit.
MODELS = {"NVIDIA A100-SXM4-80GB": (1410, 1100, 400), "NVIDIA H100 80GB HBM3": (1980, 1350, 700)}
MODELS |= {"Tesla T4": (1590, 750, 70)}
FAULTS = ("fatal xid", "remap failure", "missing")
THROTTLES = ("heat", "power brake")
DECOYS = ("idle", "power limit", "program xid", "warm", "stalls", "short dip", "reset")


def card_series(rng, device, story):
    full_mhz, limited_mhz, rated_watts = MODELS[device.model]
    onset = rng.uniform(600, END - 2400)
    level = rng.randint(60, 97)
    slow_mhz = full_mhz * (rng.uniform(0.2, 0.78) if story == "heat" else rng.uniform(0.15, 0.45))
    hot_celsius = rng.uniform(86, 95)
    limited_mhz = rng.uniform(limited_mhz, full_mhz)
    pause_every = rng.uniform(400, 2000)

    def use(t):
        if story == "idle" or (story in ("fatal xid", "program xid") and t > onset):
            return 0
        is_waiting = t % 170 < 80 if story == "stalls" else t % pause_every < 30
        return 0 if is_waiting else level

    def is_slow(t):
        return t > onset and (story in THROTTLES or (story == "short dip" and t < onset + 400))

    def clock(t):
        if not use(t):
            return 210
        return slow_mhz if is_slow(t) else limited_mhz if story == "power limit" else full_mhz

    def celsius(t):
        if is_slow(t) and story != "power brake":
            return hot_celsius
        return {"warm": 84, "power limit": 80}.get(story, 68) if use(t) else 35

    def watts(t):
        return rated_watts * (0.12 if not use(t) else 0.5 if is_slow(t) else 0.98 if story == "power limit" else 0.8)

    def noisy(value, spread):
        return lambda t: BLANK if rng.random() < 0.01 else value(t) * rng.gauss(1, spread)

    code = {"fatal xid": rng.choice([48, 74, 79, 95, 119]), "program xid": rng.choice([13, 31, 43, 45]), "reset": 79}
    cleared = onset + 600 if story == "reset" else END
    gauges = {
        CLOCK: noisy(clock, 0.03),
        HEAT: noisy(celsius, 0.02),
        POWER: noisy(watts, 0.03),
        XID: noisy(lambda t: code.get(story, 0) * (onset < t < cleared), 0),
        REMAP_FAILURE: noisy(lambda t: story == "remap failure" and t > onset, 0),
    }
    series = []
    handover = rng.uniform(600, END - 600)
    for start, end in ((0, handover), (handover, END)):
        job_id = str(rng.randrange(1, 10**6))
        use_of_job = noisy(use, 0.01)
        job = ran(job_id, [device], start, end, lambda _, t, start=start, use=use_of_job: use(start + t), watts=100)
        series += without(job, POWER, "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE")
        for name, gauge in gauges.items():
            series += sensor(name, job_id, device, start, end, gauge)
    return cut(series, T + onset, T + 2 * END) if story == "missing" else series


def simulate(seed):
    """Returns the series, and each card's story by its node and index."""
    rng = random.Random(seed)
    series = []
    stories = {}
    for number in range(60):
        model = rng.choice(list(MODELS))
        of_node = []
        for index in range(4):
            kinds = rng.choices([FAULTS, THROTTLES, DECOYS], [1, 1, 3])[0] if index else DECOYS
            story = stories[f"n{number}", str(index)] = rng.choice(kinds)
            of_node += card_series(rng, Device(f"n{number}", index, model=model), story)
        if rng.random() < 0.2:
            outage = T + rng.uniform(0, END - 1200)
            of_node = cut(of_node, outage, outage + rng.uniform(60, 400))
        if rng.random() < 0.1:
            of_node += delay(relabel(of_node, replica="b"), 11)
        series += of_node
    return series, stories


@pytest.mark.slow
def test_precision_and_recall(db, settings):
    series, stories = simulate(seed=1)
    with prometheus() as settings.PROMETHEUS_URL:
        write(settings.PROMETHEUS_URL, series)
        backfill(0, 1)
    cards = {(card["node"], card["index"]): card for card in card_shapes(list(Card.objects.all()))}
    faulty = {place for place, card in cards.items() if card["state"] == "faulty"}
    throttled = {place for place, card in cards.items() if "throttled" in {each["code"] for each in card["reasons"]}}

    for named, true_stories in ((faulty, FAULTS), (throttled, THROTTLES)):
        sick = {place for place, story in stories.items() if story in true_stories}
        print(f"{len(named & sick)} of {len(sick)} found; mistakes: {[stories[place] for place in named ^ sick]}")
        assert len(sick) >= 25
        assert len(named & sick) >= 0.95 * len(named)
        assert len(named & sick) >= 0.9 * len(sick)
