"""The sync against a stand-in for the slurmrestd versions that are not installed here."""

import json
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from jobs.errors import NotOffered, Unreachable
from jobs.models import Cluster, Run
from jobs.rest import Rest
from jobs.sync import DAY, HOUR, Sync
from tests.jobs.samples import accounted, load, number, queued, stored

pytestmark = pytest.mark.django_db
NOW = int(time.time())


@pytest.fixture
def site():
    site = SimpleNamespace(queue=[], history=[], windows=[], fails=lambda query: False)

    def answer(path, query):
        if path == "/slurm/v0.0.42/ping":
            return 200, {"pings": [{"pinged": "UP"}]}
        if path == "/slurm/v0.0.42/jobs" and site.queue is not None:
            return 200, {"jobs": site.queue, "meta": {"slurm": {"cluster": "hpc"}}}
        if path == "/slurm/v0.0.42/jobs" or (path == "/slurmdb/v0.0.42/jobs" and site.fails(query)):
            return 200, {"jobs": [], "errors": [{"error_number": 7000, "error": "Unable to connect"}]}
        if path != "/slurmdb/v0.0.42/jobs" or site.history is None:
            return 404, "Unable find requested URL"
        start, end = int(query["start_time"]), int(query["end_time"])
        site.windows.append(end - start)
        jobs = [job for job in site.history if job["cluster"] == query.get("cluster", "hpc")]
        return 200, {
            "jobs": [job for job in jobs if job["time"]["start"] < end and (job["time"]["end"] or end) > start]
        }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body = answer(url.path, dict(parse_qsl(url.query)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.sync = lambda *clusters: Sync(Rest(f"http://127.0.0.1:{server.server_port}"), list(clusters), nullcontext)
        yield site
        server.shutdown()


def cursor(name="hpc"):
    return Cluster.objects.get(name=name).synced_until


def running_since(start):
    return queued(submit_time=number(start - 50), start_time=number(start))


def remember_running(start):
    load(json.dumps({"jobs": [running_since(start)], "last_update": number(start + 60)}))


def test_the_first_sync_reaches_back_a_day_and_a_range_further(site):
    site.history = [accounted(NOW - age, NOW - age + 60, job_id=job) for job, age in [(1, 20 * HOUR), (2, 9 * DAY)]]
    site.sync().to_now()
    until = cursor()
    assert (stored("job_id"), until >= NOW) == ([("1",)], True)
    site.sync().between(NOW - 10 * DAY, NOW - 8 * DAY)
    assert (stored("job_id"), cursor()) == ([("1",), ("2",)], until)


def test_an_outage_is_caught_up_in_bounded_steps_from_where_it_stopped(site):
    Cluster.objects.create(name="hpc", synced_until=NOW - 10 * DAY)
    site.history = [accounted(NOW - day * DAY, NOW - day * DAY + 60, job_id=day) for day in (2, 9)]
    site.fails = lambda query: int(query["end_time"]) > NOW - 5 * DAY
    with pytest.raises(Unreachable, match="slurmdbd"):
        site.sync().to_now()
    assert stored("job_id") == [("9",)]
    assert NOW - 7 * DAY < cursor() <= NOW - 5 * DAY
    site.fails = lambda query: False
    site.sync().to_now()
    assert stored("job_id") == [("2",), ("9",)]
    assert max(site.windows) <= DAY + 1


def test_each_cluster_has_its_own_cursor(site):
    site.history = [accounted(NOW - HOUR, 0, cluster=name) for name in ("north", "south")]
    site.fails = lambda query: query["cluster"] == "north"
    with pytest.raises(Unreachable):
        site.sync("north", "south").to_now()
    assert list(Cluster.objects.filter(synced_until__gte=NOW).values_list("name")) == [("south",)]
    assert stored("cluster", "state") == [("south", "RUNNING")]


def test_the_controller_alone_will_do_without_slurmdbd(site):
    site.queue, site.history = [running_since(NOW - HOUR)], None
    site.sync().to_now()
    assert Run.objects.get(state="RUNNING").seen_at >= NOW
    assert cursor() >= NOW
    with pytest.raises(NotOffered, match="import-jobs"):
        site.sync().between(NOW - DAY, NOW)


@pytest.mark.parametrize("history", [None, [], [accounted(NOW - 5 * DAY, 0)]], ids=["no slurmdbd", "purged", "runaway"])
def test_a_job_that_slurm_has_lost_does_not_run_for_ever(site, history):
    remember_running(NOW - 5 * DAY)
    site.history = history
    for _ in range(2):
        site.sync().to_now()
        assert stored("state", "end") == [("UNKNOWN", NOW - 5 * DAY + 60)]
    site.queue = [running_since(NOW - 5 * DAY)]
    site.sync().to_now()
    assert stored("state", "end") == [("RUNNING", None)]


def test_a_job_is_looked_for_before_it_is_given_up(site):
    remember_running(NOW - 5 * DAY)
    site.history = [accounted(NOW - 5 * DAY, NOW - 4 * DAY)]
    site.sync().to_now()
    assert stored("state", "end") == [("FAILED", NOW - 4 * DAY)]


def test_while_the_controller_is_down_no_job_is_given_up_or_prolonged(site):
    remember_running(NOW - HOUR)
    site.queue, site.history = None, [accounted(NOW - HOUR, 0), accounted(NOW - HOUR, NOW - 60, job_id=8)]
    with pytest.raises(Unreachable, match="slurmctld"):
        site.sync().to_now()
    assert stored("state", "seen_at") == [("RUNNING", NOW - HOUR + 60), ("FAILED", NOW - 60)]
