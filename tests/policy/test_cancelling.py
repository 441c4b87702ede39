"""Cancellation against a stand-in for each slurmrestd, with the habits that Slurm's source shows for that release."""

import importlib
import json
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.test import Client

from gpustats.ledger.models import Job
from gpustats.policy import cancelling, enforcing
from gpustats.policy.models import Action
from jobs.models import Run
from tests.jobs.samples import number, queued
from tests.support import ledger
from tests.support.stand_in import stand_in

# Each release of Slurm, with the API versions that it serves.
RELEASES = {
    "22.05": [38], "23.02": [38, 39], "23.11": [38, 39, 40], "24.05": [39, 40, 41], "24.11": [40, 41, 42],
    "25.05": [40, 41, 42, 43], "25.11": [41, 42, 43, 44], "26.05": [42, 43, 44, 45],
}  # fmt: skip
SERVERS = [(release, version) for release, versions in RELEASES.items() for version in versions]
TASKS = {"101": 1, "102": 2, "100": 3}  # of the array 100, by raw id
DENIED = "Access/permission denied"


class Slurmrestd:
    def __init__(self, start):
        self.start, self.release, self.version = start, "26.05", 45
        self.states = dict.fromkeys(TASKS, "RUNNING")
        self.is_operator, self.obeys, self.is_down = True, True, False
        self.cancels = 0
        self.spoil_reply = lambda status, body: (status, body)

    def answer(self, request, _):
        url = urlsplit(request.path)
        if self.is_down:
            return 502, [b"Bad Gateway"]
        if not url.path.startswith(f"/slurm/v0.0.{self.version}/"):
            return 404, []
        if request.command == "GET":
            return 200, [json.dumps({"jobs": [self.record(raw_id) for raw_id in self.states]}).encode()]
        self.cancels += 1
        status, reply = self.cancel(url.path.rpartition("/")[2], parse_qs(url.query).get("flags", []))
        status, body = self.spoil_reply(status, json.dumps(reply).encode())
        return status, [body]

    def record(self, raw_id):
        state = self.states[raw_id]
        return queued(
            job_id=int(raw_id), array_job_id=number(100), array_task_id=number(TASKS[raw_id]),
            job_state=[state] if self.version >= 40 else state, submit_time=number(self.start),
            start_time=number(self.start), end_time=number(int(time.time())),
        )  # fmt: skip

    def cancel(self, target, flags):
        if not self.is_operator:
            if self.release < "24.11":
                return 500, {"errors": [{"error_number": 2002, "error": DENIED}]}
            status = [{"error": {"string": DENIED, "code": 2002, "message": DENIED}}]
            return 200, {"errors": []} | ({"status": status} if self.version >= 42 else {})
        if self.release == "22.05" and target in ("101", "102"):
            return 500, {"errors": [{"error_number": 2017, "error": "Invalid job id specified"}]}
        if self.obeys:
            self.states |= dict.fromkeys(self.ended_by(target, flags), "CANCELLED")
        return 200, {"errors": []}

    def ended_by(self, target, flags):
        raw_id, _, task = target.partition("_")
        if task and (self.version == 38 or self.release >= "24.11"):
            return [other for other in TASKS if TASKS[other] == int(task)]
        if raw_id != "100" or (self.version >= 40 and "ARRAY_TASK" in flags):
            return [raw_id]
        return list(TASKS)

    def running(self):
        return {raw_id for raw_id, state in self.states.items() if state == "RUNNING"}


@pytest.fixture
def slurm(site, settings, monkeypatch):
    server = Slurmrestd(site.start)
    site.configure(mode="cancel")
    monkeypatch.setattr(cancelling, "CONFIRM_PAUSES_SECONDS", (0, 0))
    for raw_id, task in TASKS.items():
        ledger.record(raw_id, site.start, None, display_id=f"100_{task}", has_gpus=True)
    with stand_in(server.answer) as settings.SLURM_URL:
        settings.SLURM_SOURCE = "rest"
        yield server


@pytest.fixture
def admin(db):
    client = Client()
    client.force_login(User.objects.create(username="boss", is_superuser=True))
    return client


def press(client, raw_id):
    """The page that follows a press of the Cancel button."""
    job = Job.objects.get(raw_id=raw_id)
    return client.post(f"/jobs/{job.id}/cancel", {"start": Run.objects.get(job_id=raw_id).start}, follow=True).text


def page(client, raw_id):
    return client.get(f"/jobs/{Job.objects.get(raw_id=raw_id).id}").text


def outcomes():
    return list(Action.objects.filter(channel="slurm").order_by("id").values_list("outcome", flat=True))


def hang_up(status, body):
    raise ConnectionResetError


LOST_REPLIES = {
    "the connection is lost": hang_up,
    "a proxy gives up": lambda status, body: (504, b"Gateway Timeout"),
    "the reply is cut short": lambda status, body: (200, body[:5]),
    "slurmctld is slow": lambda status, body: (500, b'{"errors": [{"error": "Socket timed out on send/recv"}]}'),
}


@pytest.mark.parametrize(("release", "version"), SERVERS)
def test_cancelling_an_array_task_never_ends_its_siblings(slurm, admin, release, version):
    slurm.release, slurm.version = release, version
    assert "Cancelled by boss" in press(admin, "101")
    assert slurm.running() == {"100", "102"}

    shown = press(admin, "100")
    if version == 39:
        assert "scancel 100_3" in shown
        assert (slurm.running(), outcomes()) == ({"100", "102"}, ["done", "failed"])
    else:
        assert (slurm.running(), outcomes()) == ({"102"}, ["done", "done"])


@pytest.mark.parametrize(("release", "version"), [("23.02", 39), ("24.05", 41), ("24.11", 41), ("26.05", 45)])
def test_a_refusal_names_the_missing_right(slurm, admin, release, version):
    slurm.release, slurm.version, slurm.is_operator = release, version, False
    for shown in (press(admin, "101"), page(admin, "101")):
        assert "AdminLevel=Operator" in shown and "Cancelled by" not in shown
    assert outcomes() == ["failed"]
    assert "Cancel job" in page(admin, "101")


@pytest.mark.parametrize("fault", LOST_REPLIES)
def test_a_cancel_without_an_answer_is_unknown_until_the_task_confirms_it(slurm, admin, fault):
    slurm.spoil_reply = LOST_REPLIES[fault]
    for _ in range(2):
        shown = press(admin, "101")
        assert "Result unknown" in shown and "Cancelled by" not in shown and "Cancel job" not in shown
    assert outcomes() == ["begun"]
    enforcing.on_schedule()
    assert (outcomes(), slurm.cancels) == (["done"], 1)
    assert "Cancelled by boss" in page(admin, "101")


def test_a_cancel_that_times_out_is_unknown(slurm, admin, monkeypatch):
    monkeypatch.setattr("jobs.source.JOB_TIMEOUT_SECONDS", 1)
    slurm.spoil_reply = lambda status, body: time.sleep(2) or (status, body)
    assert "Result unknown" in press(admin, "101")
    assert "did not answer in time" in Action.objects.get().detail


def test_a_cancel_that_never_arrived_fails_only_once_slurm_shows_that(site, slurm, admin):
    slurm.spoil_reply, slurm.obeys = hang_up, False
    press(admin, "101")
    site.run_to(4)
    slurm.is_down = True
    site.run_to(20, step=8)
    assert outcomes() == ["begun"]
    slurm.is_down = False
    site.run_to(22)
    assert (outcomes(), slurm.cancels) == (["failed"], 1)
    assert "was not cancelled" in page(admin, "101") and "Cancel job" in page(admin, "101")


@pytest.mark.parametrize(
    ("state", "minute", "outcome"),
    [("CANCELLED", 1, "done"), ("CANCELLED", 60, "failed"), ("COMPLETED", 1, "failed"), ("UNKNOWN", 1, "begun")],
)
def test_a_job_that_the_controller_has_forgotten_is_settled_from_its_record(site, slurm, admin, state, minute, outcome):
    slurm.spoil_reply = hang_up
    press(admin, "101")
    slurm.states, site.now = {}, site.at(90)
    ledger.record("101", site.start, site.at(minute), state=state)
    enforcing.on_schedule()
    assert outcomes() == [outcome]


def test_the_owner_is_told_only_once_the_policys_cancellation_is_confirmed(site, slurm):
    def go_down(status, body):
        slurm.is_down = True
        return status, body

    slurm.spoil_reply = go_down
    site.measure("101", ledger.gpus("a", 1))
    site.run_to(44)
    assert (outcomes(), len(site.mail.messages)) == (["begun"], 2)
    slurm.is_down = False
    site.run_to(48)
    assert (outcomes(), slurm.cancels) == (["done"], 1)
    assert [subject.partition(":")[0] for subject in site.mail.subjects[2:]] == ["Job 100_1 was cancelled"]


def test_the_owner_is_not_told_of_a_cancellation_that_slurm_refused_in_silence(site, slurm):
    slurm.release, slurm.version, slurm.is_operator = "24.11", 41, False
    site.measure("101", ledger.gpus("a", 1))
    site.run_to(38)
    assert (set(outcomes()), len(site.mail.messages)) == ({"failed"}, 2)


def test_an_upgrade_corrects_a_refusal_that_was_logged_as_done(site, slurm, admin):
    press(admin, "101")
    ledger.record("101", site.start, site.at(1), state="CANCELLED")
    slurm.is_operator = False
    press(admin, "102")
    Action.objects.update(outcome="done")
    importlib.import_module("gpustats.policy.migrations.0002_unconfirmed_cancellations").reopen(apps, None)
    site.run_to(10, step=10)
    assert outcomes() == ["done", "failed"]
