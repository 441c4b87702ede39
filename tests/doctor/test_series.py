"""Each link between the exporters and capture, broken in a real Prometheus."""

import re
import time
from pathlib import Path

import pytest

from gpustats.ledger.models import Hour, State, Task
from gpustats.telemetry import probes, selectors
from tests.doctor.conftest import examine, named, on, without
from tests.support.cluster import overwrite, relabel
from tests.support.exporter import scraping
from tests.support.services import free_port, prometheus, victoria_metrics, wait_until, write

RULES = re.sub(r"interval: *\w+", "interval: 1s", (Path(__file__).parents[2] / "infra/gpu_utilization.yml").read_text())
BEHIND_THE_FILTER = [
    "Job labels",
    "Metrics",
    "Health counters",
    "Duplicates",
    "Rules",
    "Unlabelled jobs",
    "Stale labels",
    "MIG labels",
]
DAY = 86_400


def test_a_healthy_site_has_neither_faults_nor_warnings(site, settings):
    with prometheus(rules=RULES) as settings.PROMETHEUS_URL:
        settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.Filter()
        write(settings.PROMETHEUS_URL, on("7") + on("0", index=1) + on("8", index=2, mig=("3g.40gb", 1)))
        wait_until(lambda: examine()["Rules"]["state"] == "ok", "the rules give series")
        found = examine()
    assert named(found, "fault") == named(found, "warning") == []
    assert named(found, "note") == ["Slurm"]
    assert found["Job labels"]["saw"] == "Job labels name 2 jobs on 2 devices."


def test_victoria_metrics_is_neither_skewed_nor_at_fault(site, settings):
    with victoria_metrics() as settings.PROMETHEUS_URL:
        settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.Filter()
        write(settings.PROMETHEUS_URL, on("7"))
        wait_until(lambda: examine()["Metrics"]["state"] == "ok", "the samples can be read")
        found = examine()
    assert named(found, "fault") == [] and found["Clock"]["state"] == "ok"
    assert "does not say how long" in found["Capture"]["saw"]


@pytest.mark.slow
def test_an_exporter_that_is_down_is_named_and_the_rest_waits(site, settings):
    target = f"127.0.0.1:{free_port()}"
    with scraping(target, seconds=1) as settings.PROMETHEUS_URL:
        wait_until(probes.exporters_down, "a scrape has failed")
        found = examine()
    assert named(found, "fault") == ["Exporters"]
    assert named(found, "skipped") == ["Filter", *BEHIND_THE_FILTER]
    assert f"no GPU series from the last 5 minutes. Scrapes fail on {target}" in found["Exporters"]["saw"]


def test_an_exporter_without_utilization_is_told_from_none(site, settings):
    with prometheus() as settings.PROMETHEUS_URL:
        assert "scrape_configs" in examine()["Exporters"]["mend"]
        write(settings.PROMETHEUS_URL, without(on("7"), "GPU_UTIL", "ENGINE_ACTIVE"))
        assert "Add DCGM_FI_DEV_GPU_UTIL" in examine()["Exporters"]["mend"]


def test_a_filter_that_matches_nothing_shows_what_there_is(site, settings):
    there = settings.LIVE_FILTER.cluster
    site(on("7"))
    settings.CAPTURE_FILTER = selectors.parse('cluster="typo", site="north"')
    found = examine()
    assert (named(found, "fault"), named(found, "skipped")) == (["Filter"], BEHIND_THE_FILTER)
    assert f"'{there}'" in found["Filter"]["saw"] and "they have no label site" in found["Filter"]["saw"]
    assert found["Filter"]["mend"] == "Correct or unset GPU_METRICS_CAPTURE_LABEL_FILTER."


def test_series_with_no_job_label_point_to_the_hooks(site):
    check = site(relabel(on("7"), ("hpc_job",)))["Job labels"]
    assert check["state"] == "fault" and "DCGM_HPC_JOB_MAPPING_DIR" in check["mend"]


@pytest.mark.parametrize(("utilization", "state"), [(0, "ok"), (90, "warning")])
def test_a_cluster_with_no_job_is_healthy_unless_its_gpus_are_busy(site, utilization, state):
    assert site(on("0", utilization=utilization))["Job labels"]["state"] == state


def test_labels_that_are_no_job_id_are_quoted_with_their_node(site):
    check = site(on("6_5", "g2") + on("\x1b[2J", "g3"))["Job labels"]
    assert check["state"] == "fault" and r"'6_5' on g2, '\x1b[2J' on g3" in check["saw"]
    check = site(on(" 7 ") + on("0", index=1))["Job labels"]
    assert check["state"] == "warning" and "g1" not in check["saw"]


@pytest.mark.parametrize(
    ("dropped", "options", "state", "said"),
    [
        (("GR_ENGINE_ACTIVE",), {"mig": ("1g.10gb", 3)}, "fault", "(g2): DCGM_FI_PROF_GR_ENGINE_ACTIVE is missing"),
        (("FB_FREE",), {}, "warning", "No memory from 1 of 2 devices (g2): DCGM_FI_DEV_FB_FREE is missing"),
        (("POWER_USAGE",), {}, "warning", "No energy from 1 of 2 devices (g2)"),
        (("TENSOR_ACTIVE",), {}, "note", "No tensor activity from"),
        (("XID_ERRORS",), {}, "ok", "Every metric is there on 2 devices"),
        (("GPU_UTIL",), {}, "ok", "Every metric is there on 2 devices"),
    ],
)  # fmt: skip
def test_a_missing_metric_weighs_as_much_as_what_is_lost(site, dropped, options, state, said):
    check = site(on("7") + without(on("8", "g2", **options), *dropped))["Metrics"]
    assert check["state"] == state and said in check["saw"]


def test_a_blank_value_is_a_warning(site):
    series = overwrite(without(on("7"), "ENGINE_ACTIVE"), "DCGM_FI_DEV_GPU_UTIL", 0, 2e9, 9223372036854775794)
    check = site(series)["Metrics"]
    assert check["state"] == "warning" and "DCGM_FI_DEV_GPU_UTIL is blank" in check["saw"]


def test_two_scrapes_are_duplicates_but_two_jobs_on_a_gpu_are_not(site):
    assert site(on("7") + on("8"))["Duplicates"]["state"] == "ok"
    check = site(on("9", "g2") + relabel(on("9", "g2"), job="again"))["Duplicates"]
    assert check["state"] == "warning" and "1 device on g2, differing in job." in check["saw"]


def test_absent_rules_are_a_warning_with_the_file_to_load(site):
    found = site(on("7"))
    assert named(found, "fault") == [] and found["Rules"]["state"] == "warning"
    assert "infra/gpu_utilization.yml" in found["Rules"]["mend"]


@pytest.mark.parametrize(("offset", "state", "said"), [(300, "fault", "5 min behind"), (-50, "warning", "s ahead of")])
def test_clock_skew_is_measured(site, monkeypatch, offset, state, said):
    monkeypatch.setattr(probes, "time", lambda: time.time() + offset)
    check = site(on("7"))["Clock"]
    assert check["state"] == state and said in check["saw"] and "NTP" in check["mend"]


@pytest.mark.parametrize(
    ("lag", "state", "said"),
    [
        (None, "warning", "read nothing yet"),
        (1800, "warning", "30 min behind, and Prometheus keeps 3650 d"),
        (DAY, "fault", "24 h behind"),
        (3000 * DAY, "fault", "Unread samples expire in 650 d"),
        (3660 * DAY, "fault", "Up to 10 d has expired unread"),
        (-DAY, "fault", "in the future"),
    ],
)
def test_capture_lag_is_held_against_retention(site, lag, state, said):
    State.objects.update(cursor=lag and time.time() - lag)
    check = site(on("7"))["Capture"]
    assert check["state"] == state and said in check["saw"]


def test_a_failing_capture_is_quoted(site):
    Task.objects.create(name="capture", error="The disk is full.")
    assert "The last capture failed: The disk is full." in site(on("7"))["Capture"]["saw"]


def test_the_status_page_shows_the_checks_and_the_empty_hours(site, admin_client, client, django_user_model):
    site(on("<b>x</b>"))
    for hour, has_data in enumerate([False, False, True, False]):
        Hour.objects.create(start=DAY + hour * 3600, read_until=DAY + hour * 3600 + 3600, has_data=has_data)
    page = admin_client.get("/status").text
    assert re.findall(r"<td>1970-01-02 (\S+)</td><td>1970-01-02 (\S+?)</td>", page) == [
        ("03:00", "04:00"),
        ("00:00", "02:00"),
    ]
    address = re.search(r'hx-get="([^"]+)" hx-trigger="load', page)[1]
    checks = admin_client.get(address).text
    assert "state-fault" in checks and "&lt;b&gt;x&lt;/b&gt;" in checks and "<b>" not in checks
    client.force_login(django_user_model.objects.create_user("ana"))
    assert client.get(address).status_code == 403
