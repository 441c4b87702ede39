"""Reasons, events, submissions and waits from each source of a real Slurm, with sacct as the judge."""

import time

import pytest

from gpustats.access.callers import Caller
from gpustats.ledger.ingest import slurm as slurm_sync
from gpustats.ledger.models import Job
from gpustats.lib import times
from gpustats.reports import jobs, waits
from jobs.models import Run
from tests.jobs.test_sync_on_slurm import SOURCES, accounted, cluster, connect, wait_for_states  # noqa: F401
from tests.support.services import wait_until
from tests.support.slurm import NODES

pytestmark = pytest.mark.django_db
ADMIN = Caller("root", "admin")
LONG_SCRIPT = "true | true\n" * 600 + "sleep 600"


def detail(raw_id):
    job = Job.objects.get(raw_id=raw_id)
    return jobs.detail(job, jobs.read_timeline(job), ADMIN)


def wait_for_reason(cluster, job, reason):  # noqa: F811
    wait_until(lambda: cluster.run("squeue", "-h", "-j", job, "-o", "%r").startswith(reason), f"it waits for {reason}")


@pytest.fixture(scope="module")
def queue(cluster):  # noqa: F811
    """Raw ids, by what each job does. The one that runs had to wait for its begin time, and then for GPUs."""
    everything = ["--nodes=2", "--gres=gpu:4", "--time=60"]
    first = cluster.submit(*everything)
    cluster.wait_running(first)
    runs = cluster.submit(*everything, "--begin=now+2", "--output=o-%j", "--error=e-%j", script=LONG_SCRIPT)
    wait_for_reason(cluster, runs, "Resources")
    time.sleep(2)
    cluster.run("scancel", first)
    wait_for_states(cluster, runs, "RUNNING")
    ids = {
        "first": first,
        "runs": runs,
        "Resources": cluster.submit("--gres=gpu:1", "--time=5"),
        "JobHeldUser": cluster.submit("--gres=gpu:1", "--hold", "--array=1-9%2"),
        "Dependency": cluster.submit("--gres=gpu:1", f"--dependency=afterok:{runs}"),
    }
    wait_for_reason(cluster, ids["Resources"], "Resources")
    wait_until(lambda: cluster.run("squeue", "-h", "-j", ids["Resources"], "-o", "%S") != "N/A", "it has an estimate")
    return ids


@pytest.mark.parametrize("source", SOURCES)
def test_reasons_submissions_and_waits_agree_with_slurm(cluster, connect, queue, source):  # noqa: F811
    connect(source)
    slurm_sync.on_schedule()
    assert slurm_sync.on_schedule().changed == 0
    for reason in ("Resources", "JobHeldUser", "Dependency"):
        job = detail(queue[reason])
        assert job["pendingReason"] == reason
        assert [event["reason"] for event in job["events"] if event["reason"]] == [reason]
    assert f"afterok:{queue['runs']}" in detail(queue["Dependency"])["waiting"]["note"]
    assert Run.objects.get(job_id=queue["JobHeldUser"]).waiting_tasks.endswith("%2")

    def moment(name, column):
        return times.parse(accounted(cluster, queue[name], column)[0] + "Z")

    expected = times.parse(detail(queue["Resources"])["expectedStart"])
    assert expected == pytest.approx(moment("runs", "Start") + 3600, abs=120)

    job = detail(queue["runs"])
    spec = job["spec"]
    assert (job["pendingReason"], spec["timeLimitMinutes"], spec["workDir"]) == ("", 60, str(cluster.work))
    for field, name in [("stdout", "o"), ("stderr", "e")]:  # some versions fill the pattern in
        assert spec[field].endswith((f"{name}-%j", f"{name}-{queue['runs']}"))
    assert "sbatch --parsable --wrap=true | true\ntrue" in spec["submitLine"] or source == "v0.0.38"

    waited = [moment(name, "Start") - moment(name, "Eligible") for name in ("first", "runs")]
    assert moment("runs", "Submit") < moment("runs", "Eligible") < moment("runs", "Start")
    (row,) = waits.table(ADMIN, 0, times.LATEST, "size").rows
    assert (row["key"], row["jobs"]) == (str(4 * len(NODES)), 2)
    assert row["meanWaitHours"] * 3600 == pytest.approx(sum(waited) / 2, abs=0.25)


def test_a_hold_and_a_suspension_are_in_the_timeline(cluster, connect, queue):  # noqa: F811
    connect(SOURCES[-2])
    cluster.cancel_all()
    job = cluster.submit("--gres=gpu:1", "--hold")
    for command in ("release", "suspend", "resume"):
        slurm_sync.on_schedule()
        time.sleep(1.1)
        cluster.run("scontrol", command, job)
        wait_for_states(cluster, job, "SUSPENDED" if command == "suspend" else "RUNNING")
    slurm_sync.on_schedule()
    cluster.run("scancel", job)
    wait_for_states(cluster, job, "CANCELLED")
    slurm_sync.on_schedule()
    kinds = [event["kind"] for event in detail(job)["events"]]
    assert kinds == ["submitted", "held", "eligible", "started", "suspended", "resumed", "ended"]
