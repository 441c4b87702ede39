"""A series that cannot be read or stored is set aside, and the rest goes on."""

import random
import string
import struct
import time
import urllib.request
from io import StringIO

import pytest
from django.core.management import call_command

from gpustats.doctor import background
from gpustats.ledger.ingest import fetch
from gpustats.ledger.ingest.capture import capture, rehearse
from gpustats.ledger.models import SetAside
from gpustats.scheduling import distributed
from gpustats.telemetry import live, probes, screening
from gpustats.telemetry.breaker import Asker
from gpustats.telemetry.selectors import Filter
from tests.support import services
from tests.support.cluster import Run, publish, relabel
from tests.support.ledger import gpus, hours, job, jobs
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.services import prometheus, write

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
# Random, since PostgreSQL compresses an index entry before it refuses it.
TOO_LONG = "".join(random.Random(1).choices(string.ascii_letters, k=4000))


@pytest.fixture
def source(settings):
    with prometheus("--enable-feature=native-histograms") as settings.PROMETHEUS_URL:
        yield settings.PROMETHEUS_URL


def an_hour_of(raw_id, node, start=T):
    return publish([Run(raw_id, gpus(node), start, start + HOUR, 80)])


def write_histogram(url, labels, moment):
    histogram = b"\x08\x01\x19" + struct.pack("<d", 1) + b"\x30\x01\x78" + services._varint(int(moment) * 1000)
    head = b"".join(services._label(name, value) for name, value in sorted(labels.items()))
    body = services._field(1, head + services._field(4, histogram))
    snappy = services._varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
    headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
    services.LOCAL.open(urllib.request.Request(f"{url}/api/v1/write", snappy, headers))


def backfill():
    output = StringIO()
    call_command("backfill", f"--from={iso(T)}", f"--to={iso(T + HOUR)}", stdout=output)
    return output.getvalue()


def test_a_name_that_is_too_long_costs_only_its_own_series(source):
    parts = {"Hostname": "node", "cluster": "cluster", "modelName": "model", "gpu": "gpu", "GPU_I_ID": "instance"}
    series = an_hour_of("1", "good")
    for number, label in enumerate(parts, 2):
        series += relabel(an_hour_of(str(number), f"odd{number}"), **{label: TOO_LONG})
    write(source, series)

    assert "Set aside 35 series" in backfill()
    assert [stored["jobId"] for stored in jobs()] == ["1"]
    expect(job("1"), gpuHours=hours(1))
    assert set(SetAside.objects.values_list("reason", flat=True)) == {
        f"The label that names its {part} has 4,000 bytes, and the limit is 255." for part in parts.values()
    }


def test_odd_labels_that_can_be_stored_lose_no_time(source):
    at_the_limit = TOO_LONG[: screening.MAX_NAME_BYTES]
    changes = [
        {"pod": TOO_LONG},
        {"Hostname": f"short.{TOO_LONG}"},
        {"Hostname": at_the_limit, "cluster": at_the_limit, "gpu": at_the_limit, "modelName": at_the_limit},
        {"Hostname": "a\0b\nc,d", "cluster": "\0", "gpu": "²", "modelName": "🙂'\"\\"},
        {"GPU_I_ID": "-1", "GPU_I_PROFILE": "99999999999999999999g.0gb", "warnings": "none"},
    ]
    series = []
    for number, change in enumerate(changes, 1):
        series += relabel(an_hour_of(str(number), f"n{number}"), **change)
    write(source, series)

    assert "Set aside" not in backfill()
    assert [stored["gpuHours"] > 0.1 for stored in jobs()] == [True] * len(changes)


def test_the_limit_counts_bytes():
    screened = screening.screen([{"metric": {"__name__": UTILIZATION, "Hostname": "🙂" * 64}, "value": [0, "1"]}])
    assert not screened.readable
    assert list(screened.reasons.values()) == ["The label that names its node has 256 bytes, and the limit is 255."]


def test_a_series_with_a_histogram_keeps_its_numbers(source):
    series = an_hour_of("1", "a")
    labels = next(labels for labels, _ in series if labels["__name__"] == UTILIZATION)
    write_histogram(source, labels, T - 60)
    write(source, series)

    backfill()
    expect(job("1"), gpuHours=hours(1), avgUtilization=80)
    assert "native histograms" in SetAside.objects.get().reason


def test_capture_notes_a_series_once_and_a_dry_run_notes_nothing(source, set_clock):
    write_histogram(source, {"__name__": UTILIZATION, "Hostname": "b", "gpu": "0"}, T + 500)
    write(source, an_hour_of("1", "a"))
    set_clock(T + 600)
    assert [found.raw_id for found, _ in rehearse()] == ["1"]
    assert not SetAside.objects.exists()

    for moment in (T + 600, T + 660, T + 2 * HOUR):
        set_clock(moment)
        capture()
        assert SetAside.objects.get().subject == UTILIZATION + '{Hostname="b", gpu="0"}'
    expect(job("1"), gpuHours=hours(1))


def test_a_worker_of_a_distributed_backfill_notes_it_too(source, monkeypatch):
    monkeypatch.setattr(distributed, "close_old_connections", lambda: None)  # it would end the test's transaction
    write(source, an_hour_of("1", "a") + relabel(an_hour_of("2", "b"), Hostname=TOO_LONG))
    with fetch.reader() as reader:
        outcome = distributed._read(T, reader.fingerprint, distributed._database_mark(), overwrite=False)
    assert outcome == distributed.WITH_SAMPLES and SetAside.objects.count() == 7
    expect(job("1"), gpuHours=hours(1))


def test_a_label_that_is_not_utf8_loses_no_time(settings):
    """VictoriaMetrics stores whatever bytes it is given."""
    series = UTILIZATION.encode() + b'{Hostname="caf\xe9",gpu="0",hpc_job="2"}'
    lines = [b"%b 80 %d\n" % (series, moment * 1000) for moment in range(T, T + HOUR, 30)]
    with services.victoria_metrics() as settings.PROMETHEUS_URL:
        services.LOCAL.open(f"{settings.PROMETHEUS_URL}/api/v1/import/prometheus", b"".join(lines))
        services.write_to_victoria(settings.PROMETHEUS_URL, an_hour_of("1", "a"))
        backfill()
    expect(job("2"), gpuHours=hours(1), nodeNames=["caf\ufffd"])


def test_live_figures_and_doctor_go_on(source):
    now = time.time()
    for name in (UTILIZATION, *live.RULES):
        labels = {"__name__": name, "Hostname": "a", "gpu": "7", "hpc_job": "1"}
        write_histogram(source, labels, now - 70)
    running = publish([Run("1", gpus("a"), now - 120, now + 300, 80)])
    write(source, running + relabel(running, cluster=TOO_LONG, hpc_job="2", UUID="GPU-2"))

    assert live.jobs_from_rules(Asker()) is None
    assert [(now.job_id, now.gpu_count) for now in live.jobs_from_series(Asker())] == [("1", 1)]
    assert [device.utilization for device in live.node(Asker(), "a")] == [80]
    assert {seen.job_id for seen in probes.present(Filter()) + probes.recent(Filter())} == {"1"}
    verdict = background.readable_series()
    assert verdict.state == "warning" and verdict.saw.startswith("8 series cannot be read now.")
