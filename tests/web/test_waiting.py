"""What each caller is told of a waiting job: in the API, on the pages and in the terminal."""

import csv
import io

import pytest
from django.core.management import call_command

from gpustats.ledger.linking import changed_runs
from gpustats.ledger.models import Job
from gpustats.reports import reasons
from tests.jobs.samples import T, load, number, queued, sacct
from tests.jobs.test_waiting import queue_at, waiting

SUBMISSION = dict(
    account="biology", time_limit=number(90), submit_line="sbatch --export=KEY=<hush> a.sh",
    current_working_directory="/home/hush", standard_output="hush-%j.out", standard_error="hush.err",
)  # fmt: skip


def tell(*files):
    for content in files:
        load(content)
    changed_runs.catch_up()
    return Job.objects.get().id


@pytest.fixture
def held(db):
    return tell(queue_at(T - 40, waiting("JobHeldUser", start_time=number(T + 3600), **SUBMISSION)))


def test_a_waiting_job_says_why_what_to_do_and_when(held, signed_in, capsys):
    ana = signed_in("ana")
    (job,) = ana.get("/api/v1/jobs").json()["results"]
    assert (job["pendingReason"], job["expectedStart"]) == ("JobHeldUser", "2026-03-01T13:00:00Z")
    header, row = csv.reader(io.StringIO(ana.get("/api/v1/jobs?format=csv").getvalue().decode()))
    at = header.index("pendingReason")
    assert at > header.index("unpricedGpuHours") and row[at : at + 2] == ["JobHeldUser", "2026-03-01T13:00:00Z"]

    page = ana.get(f"/jobs/{held}").text
    assert "<code>scontrol release 6_5</code>" in page and "2026-03-01 13:00" in page
    assert "Held by its owner" in ana.get("/jobs").text
    call_command("job", "6_5")
    shown = capsys.readouterr().out
    assert "scontrol release 6_5" in shown and "2026-03-01 13:00" in shown and "hush" not in shown


@pytest.mark.parametrize(
    "later", [queue_at(T + 60, queued(state_reason="Prolog")), sacct(dict(Reason="JobHeldUser"))], ids=["runs", "ended"]
)
def test_no_reason_stays_once_it_has_started(held, signed_in, later):
    job = signed_in("ana").get(f"/api/v1/jobs/{tell(later)}").json()
    assert (job["pendingReason"], job["expectedStart"], job["waiting"]) == ("", None, None)


def test_a_released_job_is_no_longer_said_to_be_held(held, signed_in):
    job = signed_in("ana").get(f"/api/v1/jobs/{tell(queue_at(T - 30, waiting('None')))}").json()
    assert (job["pendingReason"], job["expectedStart"]) == ("", None)


@pytest.mark.parametrize("name", ["ana", "admin"])
def test_the_owner_and_admins_see_how_it_was_submitted(held, signed_in, name):
    assert signed_in(name).get(f"/api/v1/jobs/{held}").json()["spec"] == dict(
        submitLine="sbatch --export=KEY=<hush> a.sh", workDir="/home/hush", timeLimitMinutes=90,
        requestedTres="gres/gpu=2", stdout="hush-%j.out", stderr="hush.err",
    )  # fmt: skip
    assert "KEY=&lt;hush&gt;" in signed_in(name).get(f"/jobs/{held}").text


@pytest.mark.parametrize("name", ["viewer", "leader"])
def test_nobody_else_does(held, signed_in, name):
    browser = signed_in(name)
    for path in (f"/api/v1/jobs/{held}", f"/jobs/{held}", "/jobs", "/api/v1/jobs", "/api/v1/jobs?format=csv"):
        reply = browser.get(path)
        assert reply.status_code == 200 and b"hush" not in reply.getvalue()
    assert browser.get("/api/v1/jobs?search=hush").json()["results"] == []
    assert browser.get(f"/api/v1/jobs/{held}").json()["spec"]["timeLimitMinutes"] == 90


def test_the_timeline_has_every_event_and_a_leader_sees_only_their_runs(held, signed_in):
    switched = dict(account="biology", eligible_time=number(T - 35), pre_sus_time=number(100))
    our_id = tell(
        queue_at(T - 30, waiting("Resources", account="biology")),
        queue_at(T + 110, queued(job_state=["SUSPENDED"], suspend_time=number(T + 100), **switched)),
        queue_at(T + 210, queued(suspend_time=number(T + 200), **switched)),
        sacct(dict(State="REQUEUED", Account="biology")),
        queue_at(T + 7300, waiting("BeginTime", submit_time=number(T + 7200))),
    )

    def seen_by(name):
        job = signed_in(name).get(f"/api/v1/jobs/{our_id}").json()
        return job["pendingReason"], [(event["time"][11:19], event["kind"]) for event in job["events"]]

    first_run = [
        ("11:59:10", "submitted"), ("11:59:20", "held"), ("11:59:25", "eligible"), ("11:59:30", "waiting"),
        ("12:00:00", "started"), ("12:01:40", "suspended"), ("12:03:20", "resumed"), ("14:00:00", "requeued"),
    ]  # fmt: skip
    assert seen_by("ana") == ("BeginTime", [*first_run, ("14:01:40", "waiting")])
    assert seen_by("leader") == ("", first_run)
    assert "Waiting for resources" in signed_in("leader").get(f"/jobs/{our_id}").text


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("QOSMaxGRESPerUser", "your jobs in its QOS would be over their limit on GPUs"),
        ("QOSMaxWallDurationPerJobLimit", "run time for one job in its QOS, so it cannot start"),
        ("QOSGrpCpuLimit", "everyone's jobs in its QOS would be over their limit on CPUs"),
        ("QOSMinGRES", "less than the minimum of GPUs"),
        ("AssocGrpGRES", "your account's jobs would be over their limit on GPUs"),
        ("AssocGrpBillingMinutes", "allowance of billing units multiplied by time in your account"),
        ("AssocGrpGRESRunMinutes", "your account's jobs would be over their limit on GPUs multiplied by time"),
        ("AssocMaxJobsLimit", "your jobs would be over their limit on running jobs"),
        ("MaxGRESPerAccount", "your account's jobs in its QOS"),
        ("MaxMemPerLimit", "more memory for each CPU or node"),
        ("QOSMaxQubitsPerUser", "Slurm gives its reason as QOSMaxQubitsPerUser"),
    ],
)
def test_a_limit_is_put_in_words_by_the_parts_of_its_code(code, words):
    assert words in reasons.explain(code).message
