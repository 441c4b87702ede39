"""Cancellation on a real Slurm. The jobs and mail are real; the samples are made up, and the clock runs fast."""

import re
import subprocess
import time
from functools import partial

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from gpustats.access.models import Grant
from gpustats.ledger.ingest import slurm as slurm_sync
from gpustats.ledger.models import Job
from gpustats.policy.models import Action
from jobs.models import Run
from tests.policy.site import Site
from tests.support.cluster import Device
from tests.support.services import wait_until
from tests.support.slurm import PATH, slurm


@pytest.fixture(scope="module")
def cluster():
    with slurm() as running:
        yield running


@pytest.fixture(params=["rest", "sacct"])
def start(request, db, cluster, settings, monkeypatch, mail):
    """Call it once the jobs are submitted."""
    settings.SLURM_SOURCE, settings.SLURM_CONF = request.param, cluster.env["SLURM_CONF"]
    settings.SLURM_URL = f"http://127.0.0.1:{cluster.ports['slurmrestd']}"
    settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = "root", cluster.rest_settings()["SLURM_API_TOKEN"]
    monkeypatch.setenv("PATH", PATH)

    def begin(*jobs):
        for job in jobs:
            wait_until(lambda job=job: accounted(cluster, job)[0] == "RUNNING", "accounting knows that the job runs")
        slurm_sync.on_schedule()
        site = Site(settings, monkeypatch, mail, int(time.time()) // 60 * 60 + 60)
        site.configure(mode="cancel")
        return site

    yield begin
    cluster.cancel_all()


def accounted(cluster, job):
    rows = [
        line.split("|") for line in cluster.run("sacct", "-nXP", "-o", "JobIDRaw,State,Start", "-j", job).split("\n")
    ]
    return next((row[1:] for row in rows if row[0] == job), ["", ""])


def submit(cluster, *options, user="daemon"):
    job = cluster.submit("--nodelist=gpu01", "--gres=gpu:1", *options, user=user)
    cluster.wait_running(job)
    return job


def requeue(cluster, job):
    before = accounted(cluster, job)
    cluster.requeue(job)
    cluster.release(job)
    wait_until(lambda: (now := accounted(cluster, job))[0] == "RUNNING" and now != before, "its next run has begun")


def test_the_idle_job_is_cancelled_while_a_busy_an_exempt_and_an_unmeasured_one_keep_running(cluster, start):
    idle, busy, exempt, unmeasured = jobs = [
        submit(cluster, user=user) for user in ["daemon", "daemon", "games", "daemon"]
    ]
    site = start(*jobs)
    site.sync = slurm_sync.on_schedule
    site.configure(exempt=frozenset({("account", "vision")}))
    for gpu, (job, use) in enumerate([(idle, 0), (busy, 85), (exempt, 0)]):
        site.measure(job, [Device("gpu01", gpu)], use)

    site.run_to(30, step=3)
    assert len(site.mail.messages) == 2 and cluster.queue()[idle] == "RUNNING"
    site.run_to(60, step=6)
    cluster.wait_ended(idle)

    assert cluster.queue() == dict.fromkeys([busy, exempt, unmeasured], "RUNNING")
    wait_until(lambda: accounted(cluster, idle)[0].startswith("CANCELLED"), "accounting has the job as cancelled")
    assert site.mail.recipients == ["daemon@example.org"] * 3
    assert list(Action.objects.order_by("id").values_list("raw_id", "step", "channel", "outcome")) == [
        (idle, "first-warning", "email", "done"),
        (idle, "second-warning", "email", "done"),
        (idle, "cancel", "slurm", "done"),
        (idle, "cancel", "email", "done"),
    ]


def test_slurm_is_asked_at_the_last_moment_and_a_job_that_has_changed_is_spared(cluster, start):
    requeued, suspended, ended = jobs = [submit(cluster) for _ in range(3)]
    site = start(*jobs)
    for gpu, job in enumerate(jobs):
        site.measure(job, [Device("gpu01", gpu)])
    site.run_to(30, step=3)

    requeue(cluster, requeued)
    cluster.run("scontrol", "suspend", suspended)
    cluster.run("scancel", ended)
    wait_until(lambda: accounted(cluster, suspended)[0] == "SUSPENDED", "accounting knows of the suspension")
    wait_until(lambda: accounted(cluster, ended)[0].startswith("CANCELLED"), "accounting knows of the end")
    site.run_to(36, step=6)

    refusals = dict(Action.objects.filter(step="cancel", outcome="failed").values_list("raw_id", "detail"))
    assert "another run" in refusals[requeued] and "suspended" in refusals[suspended] and "no longer" in refusals[ended]
    cluster.wait_ended(ended)
    assert cluster.queue() == {requeued: "RUNNING", suspended: "SUSPENDED"}
    assert len(site.mail.messages) == 6


def signed_in(name, **fields):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create(username=name, **fields))
    return client


def press(client, raw_id, **changes):
    """Posts what the page's form holds, or would hold."""
    job = Job.objects.get(raw_id=raw_id)
    page = client.get(f"/jobs/{job.id}").text
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page)[1]
    shown = re.search(r'name="start" value="(\d+)"', page)
    form = {"csrfmiddlewaretoken": token, "start": shown[1] if shown else Run.objects.get(id=job.last_run_id).start}
    return bool(shown), client.post(f"/jobs/{job.id}/cancel", form | changes).status_code


def test_only_the_owner_and_admins_can_use_the_cancel_button(cluster, start):
    own, other = jobs = [submit(cluster), submit(cluster, user="games")]
    site = start(*jobs)
    owner, leader, viewer, admin = *map(signed_in, ["daemon", "leader", "viewer"]), signed_in("boss", is_superuser=True)
    Grant.objects.create(user_name="leader", account="physics")
    User.objects.get(username="viewer").groups.add(Group.objects.get_or_create(name="viewers")[0])

    assert press(leader, own) == press(viewer, own) == (False, 403)
    assert press(owner, other) == (False, 404)
    assert press(owner, own, csrfmiddlewaretoken="") == (True, 403)
    assert press(owner, own, start="1") == (True, 302)
    assert owner.get(f"/jobs/{Job.objects.get(raw_id=own).id}/cancel").status_code == 405
    site.configure(mode="warn")
    assert press(owner, own) == press(admin, own) == (False, 403)
    assert cluster.queue() == dict.fromkeys(jobs, "RUNNING") and not Action.objects.exists()

    site.configure(mode="cancel")
    assert press(owner, own) == press(admin, other) == (True, 302)
    assert press(owner, own) == (False, 302)
    cluster.wait_ended(*jobs)
    assert list(Action.objects.order_by("id").values_list("raw_id", "actor")) == [(own, "daemon"), (other, "boss")]
    assert "Cancelled by daemon" in owner.get(f"/job/{own}", follow=True).text


def test_the_button_does_not_cancel_a_later_run_of_the_id(cluster, start):
    job = submit(cluster)
    start(job)
    requeue(cluster, job)
    assert press(signed_in("daemon"), job) == (True, 302)
    assert cluster.queue() == {job: "RUNNING"}
    assert "another run" in Action.objects.get(outcome="failed", actor="daemon").detail


@pytest.mark.parametrize("task", [1, 3], ids=["own raw id", "the array's raw id"])
def test_the_button_cancels_one_array_task_alone(cluster, start, task):
    array = cluster.submit("--gres=gpu:1", "--array=1-3")
    wait_until(lambda: list(cluster.queue().values()) == ["RUNNING"] * 3, "all tasks run")
    tasks = list(cluster.queue())
    start(*tasks)
    raw_id = Run.objects.get(display_id=f"{array}_{task}").job_id
    assert (raw_id == array) == (task == 3)
    assert press(signed_in("daemon"), raw_id) == (True, 302), Action.objects.get().detail
    cluster.wait_ended(raw_id)
    assert cluster.queue() == {other: "RUNNING" for other in tasks if other != raw_id}
    assert Action.objects.get().outcome == "done"


def test_a_cancel_that_slurm_refuses_fails_and_names_the_right(cluster, start, settings, monkeypatch):
    job = submit(cluster)
    start(job)
    settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = "games", cluster.rest_settings("games")["SLURM_API_TOKEN"]
    monkeypatch.setattr(subprocess, "run", partial(subprocess.run, user="games"))
    assert press(signed_in("daemon"), job) == (True, 302)
    monkeypatch.undo()
    assert cluster.queue() == {job: "RUNNING"}
    assert "AdminLevel=Operator" in Action.objects.get(outcome="failed").detail
