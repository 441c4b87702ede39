"""The sync on a real Slurm, up to the figures, with sacct as the judge."""

import subprocess
import time
from functools import partial

import pytest

from gpustats.ledger.ingest import slurm as slurm_sync
from gpustats.ledger.models import Job, SetAside
from jobs import sync
from jobs.errors import TooWide
from jobs.models import Run
from jobs.rest import VERSIONS
from jobs.sync import DAY, HOUR
from tests.support.services import wait_until
from tests.support.slurm import API_VERSIONS, PATH, slurm

pytestmark = pytest.mark.django_db
SOURCES = [*(version for version in API_VERSIONS if version in VERSIONS), "sacct"]


@pytest.fixture(scope="module")
def cluster():
    with slurm() as running:
        yield running


@pytest.fixture
def connect(cluster, settings, monkeypatch):
    def connect(source, user="root"):
        settings.SLURM_SOURCE = "sacct" if source == "sacct" else "rest"
        settings.SLURM_CONF = cluster.env["SLURM_CONF"]
        settings.SLURM_URL, settings.SLURM_API_VERSION = f"http://127.0.0.1:{cluster.ports['slurmrestd']}", source
        settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = user, cluster.rest_settings(user)["SLURM_API_TOKEN"]
        monkeypatch.setenv("PATH", PATH)
        if user != "root":
            monkeypatch.setattr(subprocess, "run", partial(subprocess.run, user=user))

    return connect


def accounted(cluster, job, column):
    return cluster.run("sacct", "-nXPD", f"--jobs={job}", f"--format={column}").splitlines()


def wait_for_states(cluster, job, *states):
    wait_until(lambda: [row.split()[0] for row in accounted(cluster, job, "State")] == [*states], f"it is {states}")


def finish(cluster, job, *earlier_states):
    time.sleep(2)
    cluster.run("scancel", job)
    cluster.wait_ended(job)
    wait_for_states(cluster, job, *earlier_states, "CANCELLED")


def requeue(cluster, job):
    cluster.requeue(job)
    cluster.release(job)


def resize(cluster, job):
    cluster.run("scontrol", "update", f"JobId={job}", "NumNodes=1")


def gpu_seconds_by_sacct(cluster, job):
    rows = [row.split("|") for row in accounted(cluster, job, "ElapsedRaw,AllocTRES")]
    return sum(int(elapsed) * int(tres.partition("gres/gpu=")[2].partition(",")[0]) for elapsed, tres in rows)


CHANGES = {"REQUEUED": requeue, "RESIZING": resize}


def run_twice(cluster, state, look=lambda: None):
    """A job of two runs, of which the first ends in this state."""
    job = cluster.submit("--nodes=2", "--gres=gpu:2")
    wait_for_states(cluster, job, "RUNNING")
    time.sleep(3)
    look()
    CHANGES[state](cluster, job)
    look()
    wait_for_states(cluster, job, state, "RUNNING")
    look()
    finish(cluster, job, state)
    return job


@pytest.fixture(scope="module", params=CHANGES)
def job_of_two_runs(request, cluster):
    return run_twice(cluster, request.param)


@pytest.mark.parametrize("source", SOURCES)
def test_a_job_of_two_runs_is_billed_as_sacct_counts_it(cluster, connect, job_of_two_runs, source):
    connect(source)
    slurm_sync.on_schedule()
    job = Job.objects.get(raw_id=job_of_two_runs)
    assert (job.allocated_seconds, job.state) == (gpu_seconds_by_sacct(cluster, job.raw_id), "CANCELLED")
    assert not SetAside.objects.exists()


@pytest.mark.parametrize("source", SOURCES[-2:])
@pytest.mark.parametrize("state", CHANGES)
def test_a_job_that_is_followed_through_both_runs_is_billed_the_same(cluster, connect, state, source):
    connect(source)
    job = run_twice(cluster, state, look=slurm_sync.on_schedule)
    slurm_sync.on_schedule()
    assert list(Run.objects.filter(job_id=job).order_by("submit").values_list("state", flat=True)) == [
        state,
        "CANCELLED",
    ]
    assert Job.objects.get(raw_id=job).allocated_seconds == gpu_seconds_by_sacct(cluster, job)


@pytest.fixture(scope="module")
def old_job(cluster):
    """Gives a finished job another id and other times in the table of slurmdbd, unknown to the controller."""
    job = cluster.submit("--gres=gpu:2")
    wait_for_states(cluster, job, "RUNNING")
    finish(cluster, job)

    def move(job_id, start, end):
        times = f"time_submit={start}, time_eligible={start}, time_start={start}, time_end={end}"
        state = 3 if end else 1  # COMPLETED, or RUNNING
        update = f"update lab_job_table set id_job={job_id}, state={state}, {times} where id_job={job} or id_job>9000"
        cluster.run("mariadb", "--no-defaults", f"--socket={cluster.folder}/db/socket", "slurm_acct", "-e", update)

    return move


@pytest.mark.parametrize("source", SOURCES)
def test_a_runaway_is_not_billed_for_ever_and_is_reported(connect, old_job, source):
    old_job(9001, int(time.time()) - 5 * DAY, 0)
    connect(source)
    slurm_sync.on_schedule()
    job = Job.objects.get(raw_id="9001")
    assert (job.allocated_seconds or 0, job.state) == (0, "UNKNOWN")
    assert "runawayjobs" in SetAside.objects.get(subject="job 9001 on lab").reason


@pytest.mark.parametrize("source", SOURCES)
def test_a_backfill_and_a_sync_keep_under_max_query_time_range(cluster, connect, old_job, source):
    now = int(time.time())
    old_job(9002, now - 30 * HOUR, now - 29 * HOUR)
    conf = cluster.folder / "etc/slurmdbd.conf"
    if "MaxQueryTimeRange" not in conf.read_text():
        conf.write_text(conf.read_text() + "MaxQueryTimeRange=01:00:00\n")
        cluster.run("sacctmgr", "-i", "reconfigure")
    connect(source, user="games")  # operators have no limit
    with pytest.raises(TooWide):
        sync.configured().history(now - 2 * HOUR, now)
    slurm_sync.on_schedule()
    slurm_sync.fetch_range(now - 32 * HOUR, now - 27 * HOUR)
    assert Job.objects.get(raw_id="9002").allocated_seconds == 2 * HOUR
