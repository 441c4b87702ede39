import csv
import io
from datetime import date

import pytest
from django.core.management import call_command

from gpustats.access.models import Grant, Token
from gpustats.ledger.models import Price
from gpustats.lib.errors import UserError
from tests.support.cluster import Run, cut, publish
from tests.support.ledger import gpus, hours, job, record, settle
from tests.support.product import HOUR, expect, iso

T = 1_772_323_200  # 2026-03-01
MARCH = "from=2026-03-01&to=2026-03-31"
H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def get(client):
    def get(path, name="root", role="admin"):
        token = Token(name=name, role=role)
        headers = {"Authorization": f"Bearer {token.set_secret()}"}
        token.save()
        reply = client.get(f"/api/v1/{path}", headers=headers)
        assert reply.status_code == 200, reply.content
        return list(csv.reader(io.StringIO(reply.getvalue().decode()))) if reply.streaming else reply.json()

    return get


@pytest.fixture
def usage(get):
    return lambda query, *who: {row["key"]: row for row in get(f"usage?{query}", *who)["results"]}


@pytest.fixture(autouse=True)
def _month(_database):
    runs = [
        Run("1", gpus("a", 2), T - HOUR, T + 3 * HOUR, 80),
        Run("2", gpus("h", model=H100), T, T + 2 * HOUR, 20),
        Run("0", gpus("h", model=H100), T + 2 * HOUR, T + 3 * HOUR, lambda gpu, t: 50 * (t < 900)),
        Run("3", gpus("c"), T, T + 3 * HOUR, 50),
    ]
    series = publish(runs[:3]) + cut(publish(runs[3:]), T + HOUR, T + 2 * HOUR)
    settle(series, T - HOUR, T + 3 * HOUR)
    record("1", T - HOUR, T + 3 * HOUR, "a", "gres/gpu=2")
    record("2", T, T + 2 * HOUR, "h", user="ben", account="=1+1", partition="teaching")
    record("4", T, T + HOUR, "h,x", "gres/gpu:a100=8")


def price(amount, since, model="", partition=""):
    Price.objects.create(per_gpu_hour=amount, since=date.fromisoformat(since), model=model, partition=partition)


def test_job_is_split_at_the_ends_of_the_range(usage):
    march = usage(f"by=user&{MARCH}")
    expect(march["ana"], jobs=2, gpuHours=6, allocatedGpuHours=14, avgUtilization=80, coveragePct=42.9, cost=None)
    expect(march[""], jobs=1, gpuHours=hours(2), allocatedGpuHours=None, coveragePct=(66.7, 0.5))
    expect(usage("by=user&to=2026-02-28")["ana"], jobs=1, gpuHours=hours(2, 2), allocatedGpuHours=2)
    expect(usage(f"by=user&from={iso(T + 900)}&to={iso(T + 1800)}")["ana"], gpuHours=0.5, allocatedGpuHours=2.5)


@pytest.mark.parametrize("by", ["user", "account", "partition", "qos", "cluster", "model", "node", "day", "job"])
def test_every_breakdown_adds_up_to_the_jobs(usage, get, by):
    price(2, "2026-01-01")
    price(3, "2026-03-01", "h100")
    for name in ("gpuHours", "allocatedGpuHours", "wastedGpuHours", "energyKwh", "cost", "wastedCost"):
        whole = sum(one["totals"][name] or 0 for one in get("jobs")["results"])
        assert sum(row[name] or 0 for row in usage(f"by={by}").values()) == pytest.approx(whole, abs=1e-4), name


def test_each_run_is_billed_to_its_own_account(usage):
    record("5", T, T + HOUR, "y", state="REQUEUED")
    record("5", T + HOUR, T + 3 * HOUR, "y", account="vision")
    lines = usage(f"by=account&{MARCH}")
    assert (lines["physics"]["allocatedGpuHours"], lines["vision"]["allocatedGpuHours"]) == (15, 2)
    assert {key: row["allocatedGpuHours"] for key, row in usage(f"by=job&account=physics&{MARCH}").items()} == {
        "4": 8,
        "1": 6,
        "5": 1,
    }


@pytest.mark.parametrize(
    ("zone", "february"), [("UTC", 2), ("America/New_York", 8), ("Atlantic/Azores", 4), ("Asia/Kolkata", None)]
)
def test_days_follow_the_time_zone(usage, settings, zone, february):
    settings.TIME_ZONE = zone
    assert usage("by=day&job_id=1").get("2026-02-28", {}).get("allocatedGpuHours") == february


def test_cost_follows_allocation_dates_models_and_partitions(usage, settings):
    settings.PRICE_PER_KWH, settings.CO2_KG_PER_KWH = 0.5, 0.25
    price(1, "2026-01-01", "A100")
    price(2, "2026-03-01", "a100")
    price(9, "2026-01-01", "A10")
    price(5, "2026-01-01", "H100")
    price("0.5", "2026-01-01", partition="teaching")
    expect(job("1"), cost=14, wastedCost=(2.8, 0.01), energyCost=(1.2, 0.01), co2Kg=(0.6, 0.01))
    expect(job("2"), cost=1)
    expect(job("3"), cost=(4, 0.02))  # no Slurm record, so by measured hours
    expect(job("4"), cost=8 * 2, wastedCost=None)  # by its GRES type, whatever its nodes hold


def test_time_that_no_price_covers_is_named(usage):
    price(2, "2026-03-01", "A100")
    expect(usage("by=user")["ana"], cost=28, unpricedGpuHours=2)
    expect(usage("by=user")["ben"], cost=None)


def test_price_command_sets_corrects_and_refuses():
    for amount in ("2", "2.5"):
        call_command("price", "set", amount, "--from=2026-03-01", "--model=H100", stdout=io.StringIO())
    assert [str(one) for one in Price.objects.all()] == ["H100 from 2026-03-01: 2.5 USD"]
    with pytest.raises(UserError, match="decimal number"):
        call_command("price", "set", "2,5", "--from=2026-03-01")


def test_user_sees_their_own_usage_and_granted_accounts(usage):
    assert list(usage("by=user", "ben", "user")) == ["ben"]
    Grant.objects.create(user_name="ben", account="physics")
    assert list(usage("by=user", "ben", "user")) == ["ana", "ben"]


def test_csv_has_the_key_first_and_keeps_text_as_text(get):
    header, *rows = get(f"usage?by=account&{MARCH}&format=csv")
    assert header[0] == "key" and {row[0] for row in rows} == {"physics", "'=1+1", ""}


def test_capacity_accounts_for_every_card_hour(get):
    found = get(f"capacity?{MARCH}")
    total = found["total"]
    expect(
        total,
        busy=hours(6.2, 2),
        unused=hours(3.8, 2),
        unlabelled=hours(0.25),
        free=hours(0.75),
        unmeasured=hours(1, 2),
    )
    assert total["end"] == iso(T + 3 * HOUR) and len(found["results"]) == 180
    expect(found["results"][90], busy=(0.03, 1e-4), unmeasured=(1 / 60, 1e-4))
    assert get(f"capacity?{MARCH}&cluster=hpc")["total"] == total
