"""AMD's partitions and DCGM 4.6's names, as doctor and the live figures read them from a real Prometheus."""

import time

from gpustats.telemetry import live, probes, selectors
from gpustats.telemetry.breaker import Asker
from tests.doctor.conftest import examine, on
from tests.ledger.ingest.test_amd import card
from tests.ledger.ingest.test_dcgm_names import NEW_NAMES
from tests.support.services import prometheus, write


def test_partitions_with_activity_on_the_first_alone_are_healthy(site, settings):
    now = int(time.time())
    series = card("qpx", [1, 2, "", ""], [40, None, None, None], start=now - 125, end=now)
    with prometheus() as settings.PROMETHEUS_URL:
        settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.Filter()
        write(settings.PROMETHEUS_URL, series)
        verdicts = examine()
        labelled = {sighting.job_id for sighting in probes.recent(settings.CAPTURE_FILTER)}
        devices = live.node(Asker(), "n1")
        [job] = live.jobs_from_series(Asker(), "2")
    assert "No utilization" not in verdicts["Metrics"]["saw"]
    assert verdicts["Duplicates"]["state"] == "ok"
    assert labelled == {"1", "2", ""}
    assert {row.device.name: row.utilization for row in devices} == {"0.0": 80, "0.1": 80, "0.2": 0, "0.3": 0}
    assert (job.utilization, job.memory, job.gpu_count) == (80, 10, 1)


def test_a_site_with_only_the_new_names_lacks_nothing(site, settings):
    series = [
        (labels | {"__name__": NEW_NAMES.get(labels["__name__"], labels["__name__"])}, samples)
        for labels, samples in on("7")
    ]
    with prometheus() as settings.PROMETHEUS_URL:
        settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.Filter()
        write(settings.PROMETHEUS_URL, series)
        verdicts = examine()
        [job] = live.jobs_from_series(Asker(), "7")
    assert verdicts["Metrics"]["state"] == "ok"
    assert job.gpu_count == 1
