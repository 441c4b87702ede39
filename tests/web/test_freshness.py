"""What the notice on every page says, for each state of the tasks."""

import html
import re
import time

import pytest
from django.utils.html import strip_tags

from gpustats.ledger import task_status
from gpustats.ledger.ingest import capture
from gpustats.ledger.models import Hour, State, Task
from gpustats.telemetry.client import PrometheusError
from gpustats.web.templatetags.figures import when
from jobs.errors import Unreachable
from jobs.models import Cluster
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.services import free_port


@pytest.fixture
def now(db, settings):
    settings.PROMETHEUS_URL = f"http://127.0.0.1:{free_port()}"
    return int(time.time()) // 60 * 60


def store(runs, until, *, is_captured=True):
    ledger.settle(publish(runs), until - 1200, until)
    Hour.objects.filter(read_until__gt=until).update(read_until=until)
    State.objects.update(horizon=until, cursor=until if is_captured else None)
    if is_captured:
        succeed("capture", until)


def store_job(until, **options):
    store([Run("1", ledger.gpus("a"), until - 1200, until, 50)], until, **options)


def succeed(name, moment):
    Task.objects.update_or_create(name=name, defaults={"runs": 1, "succeeded_at": moment, "error": ""})


def fail(name, error):
    with pytest.raises(type(error)), task_status.recorded(name):
        raise error


def said(client, url="/jobs"):
    """The words of a page's one notice or line; a notice's come after "! "."""
    (block,) = re.findall(r'<div class="freshness".*?</div>', client.get(url, follow=True).text, re.S)
    words = " ".join(html.unescape(strip_tags(block + "</div>")).split())
    return f"! {words}" if 'class="notice"' in block else words


def test_with_nothing_wrong_there_is_a_quiet_line(signed_in, now):
    store_job(now)
    for url in ("/jobs", "/usage", "/job/1", "/status", "/password", "/jobs/999"):
        assert said(signed_in("admin"), url) == f"Figures up to {when(now)}."


def test_one_failed_capture_is_told_and_its_address_only_to_admins(signed_in, now, settings):
    store_job(now)
    with pytest.raises(PrometheusError):
        capture.capture()
    notice = f"! Prometheus cannot be read. Stored GPU figures are from {when(now)}."
    for name in ("ana", "leader", "viewer"):
        assert said(signed_in(name)) == said(signed_in(name), "/nodes") == notice
    assert said(signed_in("admin")).startswith(f"{notice} Cannot reach Prometheus at {settings.PROMETHEUS_URL}")


def test_a_capture_that_fails_by_itself_does_not_blame_prometheus(signed_in, now):
    store_job(now)
    fail("capture", OSError("<b>disk</b> full"))
    assert said(signed_in("ana")).startswith("! Capture is failing.")
    assert "&lt;b&gt;disk" in signed_in("admin").get("/jobs").text


def test_a_capture_that_is_late_has_stopped_or_is_catching_up(signed_in, now, settings):
    store_job(now - 1500)
    assert said(signed_in("ana")) == f"! Capture has stopped. Stored GPU figures are from {when(now - 1500)}."
    succeed("capture", now)
    assert said(signed_in("ana")).startswith("! Capture is catching up.")
    settings.CAPTURE_INTERVAL = 3600
    assert said(signed_in("ana")) == f"Figures up to {when(now - 1500)}."


def test_slurm_is_told_with_its_own_time_in_the_same_notice(signed_in, now, settings):
    settings.SLURM_SOURCE = "rest"
    store_job(now)
    client = signed_in("ana")
    Cluster.objects.create(name="hpc", synced_until=now - 900)
    succeed("slurm", now - 900)
    reach = f"Jobs' owners, states and allocations are from {when(now - 900)}."
    assert said(client) == f"! Slurm is no longer being read. {reach}"
    fail("slurm", Unreachable("Cannot reach http://head:6820"))
    assert said(client) == f"! Slurm cannot be read. {reach}"
    fail("capture", PrometheusError("Cannot reach Prometheus"))
    assert re.fullmatch("! Prometheus cannot be read.*Slurm cannot be read.*", said(client))
    succeed("slurm", now)
    succeed("capture", now)
    assert said(client) == f"Figures up to {when(now)}."


def test_exporters_that_have_all_gone_silent_are_told(signed_in, now):
    store([Run("1", ledger.gpus("a"), now - 1200, now - 600, 50)], now)
    notice, _, moment = said(signed_in("ana")).partition(" are from ")
    assert notice == "! Prometheus has no new GPU samples. Stored GPU figures"
    assert moment in (f"{when(now - 660)}.", f"{when(now - 600)}.")


@pytest.mark.parametrize("has_slurm", [True, False])
@pytest.mark.parametrize(("unlabelled_nodes", "is_told"), [("c", False), ("bc", True)])
def test_labels_are_missing_when_most_nodes_lack_them(signed_in, now, settings, has_slurm, unlabelled_nodes, is_told):
    raw_ids = {"a": "1", "b": "2", "c": "3"}
    labels = raw_ids | dict.fromkeys(unlabelled_nodes, "0")
    store([Run(label, ledger.gpus(node), now - 1200, now, 50) for node, label in labels.items()], now)
    if has_slurm:
        settings.SLURM_SOURCE = "rest"
        succeed("slurm", now)
        for node, raw_id in raw_ids.items():
            ledger.record(raw_id, now - 1200, None, node, seen_at=now)
    words = said(signed_in("ana"))
    assert words.startswith("! Job labels are missing" if is_told else "Figures up to")
    assert words.endswith(f"{when(now)}.")


def test_lost_labels_are_told_with_the_time_of_the_last_one(signed_in, now, settings):
    settings.SLURM_SOURCE = "rest"
    devices = ledger.gpus("a")
    store([Run("1", devices, now - 1200, now - 300, 50), Run("0", devices, now - 300, now, 50)], now)
    succeed("slurm", now)
    ledger.record("1", now - 1200, None, seen_at=now)
    assert said(signed_in("ana")).endswith(f"Those jobs' figures are from {when(now - 300)}.")


def test_work_outside_slurm_and_a_new_job_are_not_missing_labels(signed_in, now, settings):
    settings.SLURM_SOURCE = "rest"
    store([Run("0", ledger.gpus("a"), now - 1200, now, 50)], now)
    succeed("slurm", now)
    ledger.record("1", now - 60, None, "a", seen_at=now)
    ledger.record("2", now - 1200, None, "unscraped", seen_at=now)
    assert said(signed_in("ana")) == f"Figures up to {when(now)}."


def test_a_first_run_says_that_nothing_is_captured_yet(signed_in, now, settings):
    settings.SLURM_SOURCE = "rest"
    assert said(signed_in("ana")) == "! Nothing has been captured yet."
    with pytest.raises(PrometheusError):
        capture.capture()
    assert said(signed_in("ana")) == "! Prometheus cannot be read."


def test_a_site_that_only_backfills_is_not_behind(signed_in, now, settings):
    settings.SLURM_SOURCE = "rest"
    store_job(now - 86_400, is_captured=False)
    assert said(signed_in("ana")) == f"Figures up to {when(now - 86_400)}."


def test_a_site_that_only_imports_is_not_behind(signed_in, now, settings):
    settings.PROMETHEUS_URL = ""
    ledger.record("1", now - 90_000, now - 86_400)
    fail("capture", PrometheusError("No Prometheus is set"))
    line = f"No Prometheus is set, so GPUs are not being measured. Slurm's records up to {when(now - 86_400)}."
    assert said(signed_in("ana")) == said(signed_in("ana"), "/nodes") == line


def test_with_history_off_old_tasks_do_not_count(signed_in, now, settings):
    store_job(now - 86_400)
    settings.HISTORY_ENABLED = False
    assert said(signed_in("admin"), "/status") == "Figures come straight from Prometheus, and are not stored."
    assert said(signed_in("ana"), "/nodes") == "! Prometheus gave no current values."


def test_pages_of_nodes_tell_of_prometheus_before_a_capture_has_failed(signed_in, now):
    store_job(now)
    for url in ("/nodes", "/nodes/a"):
        assert said(signed_in("ana"), url).startswith("! Prometheus gave no current values. Stored GPU figures")


def test_nothing_is_told_before_signing_in(signed_in, now):
    assert 'class="freshness"' not in signed_in(None).get("/signin").text
