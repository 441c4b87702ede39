"""/api/v1/gpus, and what else callers see of a sick card."""

import pytest

from gpustats.ledger import upkeep
from tests.support import ledger
from tests.support.cluster import relabel
from tests.support.health import ran
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor

pytestmark = pytest.mark.both_databases


@pytest.fixture
def get(signed_in, settings):
    """GPU 2 of node a falls off the bus under job 1. Node b's card has no UUID, and job 2 idles on it."""
    settings.PROMETHEUS_URL = ""
    devices = ledger.gpus("a", 11)
    series = ran("1", devices, 0, HOUR, 0) + relabel(ran("2", ledger.gpus("b"), 0, HOUR, 0), drop=("UUID",))
    ledger.settle(series + sensor(XID, "1", devices[2], 0, HOUR, lambda t: 79 * (t > 3000)), T, T + HOUR)
    upkeep.catch_up()
    return lambda url, name="viewer": signed_in(name).get(url, headers={"Accept": "application/json"})


def test_the_list_is_paged_in_order_of_place(get):
    places = []
    url = "/api/v1/gpus?limit=5"
    while url:
        page = get(url).json()
        places += [(card["node"], card["index"]) for card in page["results"]]
        url = page["next"]
    assert places == [*(("a", str(index)) for index in range(11)), ("b", "0")]


def test_a_faulty_card_in_the_list_and_in_detail(get):
    (card,) = get("/api/v1/gpus?state=faulty&state=suspect&node=a").json()["results"]
    expect(card, index="2", model="NVIDIA A100-SXM4-80GB", lastSeen=iso(T + HOUR), isRemoved=False)
    expect(card["reasons"][0], code="xid", message="It reported XID 79 (the GPU fell off the bus).")
    detail = get(f"/api/v1/gpus/{card['uuid']}").json()
    assert detail.items() >= card.items()
    assert detail["events"][0]["time"] == card["reasons"][0]["since"]
    assert [(job["displayId"], job["cost"]) for job in detail["jobs"]] == [("1", None)]
    assert get("/api/v1/gpus/b:0").json()["state"] == "ok"


def test_a_hurt_job_is_not_listed_as_underutilized(get):
    assert [job["jobId"] for job in get("/api/v1/jobs?underutilized=true").json()["results"]] == ["2"]


def test_refusals(get):
    for name in ("leader", "ana"):
        assert [get(url, name).status_code for url in ("/api/v1/gpus", "/api/v1/gpus/b:0")] == [403, 403]
    assert [get(f"/api/v1/gpus/{uuid}").status_code for uuid in ("GPU-none", "%00")] == [404, 404]
    assert [get(f"/api/v1/gpus?{query}").status_code for query in ("state=ill", "limit=0", "node=%00")] == [400] * 3
