"""How and when the health counters are read."""

from django.core.management import call_command

from gpustats.ledger import upkeep
from gpustats.ledger.health import card_store, sign_store
from gpustats.ledger.ingest.capture import capture
from gpustats.ledger.models import Card, Hour, Sign, Task
from gpustats.telemetry import health, selectors
from gpustats.telemetry.client import PrometheusError
from tests.support.cluster import Device, relabel
from tests.support.health import BAD_ROWS, REMAP_FAILURE, backfill, cards, ran, running_at, verdicts
from tests.support.ledger import gpus, job, read_back
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor
from tests.support.services import write

END = 2 * HOUR
SERIES = [
    *ran("1", gpus("a", 3), 0, END, 90),
    *ran("2", [Device("a", 3)], 0, 2000, 90),
    *sensor(XID, "1", Device("a", 0), 0, END, lambda t: 79 * (t > 3500)),
    *sensor(BAD_ROWS, "1", Device("a", 1), 0, END, lambda t: t > HOUR),
    *running_at("1", Device("a", 2), 0, END, lambda t: 400 if t > 3000 else 1410, 91),
]
VERDICTS = [("faulty", "xid"), ("suspect", "memory-errors"), ("suspect", "throttled"), ("faulty", "missing")]


def test_capture_and_backfills_in_any_order_give_the_same_cards(source, set_clock):
    write(source, SERIES)
    for moment in range(T + 1000, T + END, 410):
        set_clock(moment)
        capture()
        upkeep.on_schedule()
    set_clock(T + END + 60)
    call_command("capture")
    captured = cards("a"), list(sign_store.load().values())
    assert verdicts("a") == VERDICTS

    set_clock(T + 5 * HOUR)
    backfill(1, 0, 1)
    assert (cards("a"), list(sign_store.load().values())) == captured
    Sign.objects.all().delete()
    Card.objects.all().delete()
    backfill(1, 0)
    assert (cards("a"), list(sign_store.load().values())) == captured
    assert len(card_store.stays()) == Card.objects.count() == 4
    assert not Sign.objects.filter(kind="seen").exists()


def test_counters_that_cannot_be_read_hold_nothing_up_and_are_read_later(source, monkeypatch):
    def refuse(*_):
        raise PrometheusError("Refused", "ask later")

    write(source, SERIES)
    with monkeypatch.context() as patch:
        patch.setattr(health.CounterReader, "read", refuse)
        backfill(0, 1)
    expect(job("1"), gpuHours=(6, 0.03))
    assert verdicts("a") == [("faulty", "xid"), ("ok",), ("ok",), ("faulty", "missing")]
    assert len(cards("a")[1]["unchecked"]) == 4
    assert "Refused" in Task.objects.get(name="health").error

    upkeep.on_schedule()
    assert verdicts("a") == VERDICTS
    assert Task.objects.get(name="health").error == ""


def test_the_label_filter_applies_to_the_counters(source, settings):
    settings.CAPTURE_FILTER = selectors.parse('job="dcgm_exporter"')
    stray = relabel(sensor(REMAP_FAILURE, "0", Device("a", 0), 0, HOUR, 1), job="test")
    write(source, ran("0", gpus("a"), 0, HOUR, 0) + stray)
    backfill(0)
    assert verdicts("a") == [("ok",)]


def test_a_backfill_checks_the_hours_that_an_earlier_version_stored(source):
    write(source, SERIES)
    read_back(T, T + END)
    Hour.objects.update(cards_until=None, counters_until=None)
    upkeep.catch_up()
    assert cards("a") == []
    call_command("backfill", f"--from={iso(T)}", f"--to={iso(T + END)}")
    assert verdicts("a") == VERDICTS
