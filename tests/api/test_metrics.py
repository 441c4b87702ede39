"""/metrics, from a ledger with known jobs."""

import subprocess
import time

import pytest
from django.core.cache import cache
from prometheus_client.parser import text_string_to_metric_families

from gpustats.access.models import Token
from gpustats.ledger import lock, task_status
from gpustats.ledger.models import Hour, Timeline
from jobs.models import Run as SlurmRun
from tests.support.cluster import Run, cut, publish
from tests.support.ledger import gpus, record, settle
from tests.support.product import HOUR

T = 1_772_323_200
H100 = "NVIDIA H100 80GB HBM3"
ODD = 'a"b\\c\n} 1'


@pytest.fixture(autouse=True)
def _fresh(db):
    cache.clear()


def bearer(role):
    token = Token(name=f"{role}{Token.objects.count()}", role=role)
    headers = {"Authorization": f"Bearer {token.set_secret()}"}
    token.save()
    return headers


class Scrape:
    def __init__(self, client):
        reply = client.get("/metrics", headers=bearer("metrics") | {"Accept": "application/openmetrics-text"})
        assert reply.status_code == 200 and reply["Content-Type"].startswith("text/plain; version=0.0.4")
        self.text = reply.content.decode()
        self.families = list(text_string_to_metric_families(self.text))

    def by(self, name, label=""):
        samples = [one for family in self.families for one in family.samples if one.name == f"gpustats_{name}"]
        return {one.labels.get(label): one.value for one in samples}

    def counters(self):
        return [family.samples for family in self.families if family.type != "gauge"]


def in_hours(**values):
    return pytest.approx({name: value * HOUR for name, value in values.items()}, abs=62)


def captured_until(moment):
    with lock.writing() as state:
        state.cursor = moment


@pytest.fixture
def measured(_fresh):
    series = publish([Run("1", gpus("a", 2), T, T + 2 * HOUR, 75)])
    series += cut(publish([Run("2", gpus("h", model=H100), T, T + 2 * HOUR, 20)]), T + HOUR, T + 1.5 * HOUR)
    series += publish([Run("0", gpus("retired"), T, T + 600, 0)])
    settle(series, T, T + 2 * HOUR)
    captured_until(T + 2 * HOUR)


@pytest.fixture
def recorded(measured):
    record("1", T, T + 2 * HOUR, "a", "gres/gpu=2", submit=T - 60, has_gpus=True)
    record("2", T, None, "h", account=ODD, submit=T - 2 * HOUR, seen_at=T + 2 * HOUR, has_gpus=True)
    record("3", T - HOUR, T, "x", account="unmeasured", suspended_seconds=3000, has_gpus=True)
    record("4", T, T + HOUR, "c", "cpu=4")
    record("5", None, T, "", state="CANCELLED", submit=T - 5, has_gpus=True)


@pytest.mark.parametrize(("role", "status"), [("metrics", 200), ("admin", 200), ("viewer", 403), ("user", 403)])
def test_only_the_metrics_and_admin_roles_may_read(client, role, status):
    assert client.get("/metrics", headers=bearer(role)).status_code == status


@pytest.mark.parametrize("token", ["", "gst_unknown", "capture-secret"])
def test_a_token_is_needed_even_where_the_api_is_public(client, settings, token):
    settings.PUBLIC_API, settings.CAPTURE_TOKEN = "true", "capture-secret"
    assert client.get("/metrics", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_new_site_has_no_lag_or_coverage_rather_than_zero(client):
    scrape = Scrape(client)
    assert scrape.by("capture_lag_seconds") == scrape.by("coverage_ratio") == scrape.by("gpu_seconds") == {}


def test_promtool_finds_no_fault(client, recorded):
    with task_status.recorded("capture"):
        pass
    done = subprocess.run(["promtool", "check", "metrics"], input=Scrape(client).text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_gpu_time_is_given_for_the_accounts_that_were_measured(client, recorded):
    scrape = Scrape(client)
    assert scrape.by("gpu_seconds", "account") == in_hours(physics=4, **{ODD: 1.5})
    assert scrape.by("wasted_gpu_seconds", "account") == in_hours(physics=1, **{ODD: 1.2})


def test_jobs_are_counted_by_state_and_present_gpus_by_model(client, recorded):
    scrape = Scrape(client)
    assert scrape.by("jobs", "state").items() >= {"COMPLETED": 2, "RUNNING": 1}.items()
    cards = scrape.by("gpus", "model")
    assert cards.pop(H100) == 1 and list(cards.values()) == [2]


def test_coverage_is_of_the_last_hour_captured(client, recorded):
    assert Scrape(client).by("coverage_ratio", "cluster") == {"hpc": pytest.approx(2.5 / 3, abs=0.01)}


def test_histograms_hold_the_gpu_runs_that_started(client, recorded):
    scrape = Scrape(client)
    waits, lengths = (scrape.by(f"{name}_seconds_bucket", "le") for name in ("queue_wait", "run_time"))
    assert [waits[bound] for bound in ("10.0", "60.0", "3600.0", "14400.0", "+Inf")] == [1, 2, 2, 3, 3]
    assert [lengths[bound] for bound in ("300.0", "900.0", "3600.0", "14400.0", "+Inf")] == [0, 1, 1, 2, 2]
    assert scrape.by("queue_wait_seconds_sum") == {None: 60 + 2 * HOUR}
    assert scrape.by("run_time_seconds_sum") == {None: 600 + 2 * HOUR}


def test_late_records_move_time_between_gauges(client, measured):
    assert Scrape(client).by("gpu_seconds", "account") == in_hours(**{"": 5.5})
    record("1", T, T + 2 * HOUR, "a", "gres/gpu=2")
    cache.clear()
    scrape = Scrape(client)
    assert scrape.by("gpu_seconds", "account") == in_hours(physics=4, **{"": 1.5})
    assert {family.type for family in scrape.families if family.name.endswith("gpu_seconds")} == {"gauge"}


def test_counters_survive_pruning_and_a_lost_cache(client, recorded):
    before = Scrape(client)
    Timeline.objects.all().delete()
    SlurmRun.objects.filter(has_gpus=False).delete()
    cache.clear()
    after = Scrape(client)
    assert after.counters() == before.counters()
    assert after.by("gpu_seconds", "account") == before.by("gpu_seconds", "account")


def test_capture_figures_are_fresh_while_the_totals_are_kept(client, recorded, django_assert_max_num_queries):
    assert Scrape(client).by("capture_lag_seconds")[None] > HOUR
    with task_status.recorded("capture"):
        captured_until(cursor := int(time.time()))
    with pytest.raises(OSError), task_status.recorded("capture"):
        raise OSError("no route")
    Hour.objects.update(dropped=4)

    with django_assert_max_num_queries(13) as asked:
        scrape = Scrape(client)
    assert not any("gpustats_job" in query["sql"] or "gpustats_run" in query["sql"] for query in asked)
    assert 0 <= scrape.by("capture_lag_seconds")[None] <= time.time() - cursor
    assert scrape.by("task_runs_total", "task") == {"capture": 2}
    assert scrape.by("task_failures_total", "task") == {"capture": 1}
    assert list(scrape.by("task_duration_seconds", "task")) == ["capture"]
    assert scrape.by("dropped_readings_total") == {None: 8}
