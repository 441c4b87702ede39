"""A failure at any step is recorded and shown, and so is whatever has been set aside."""

import pytest
from django.contrib.auth.models import User

from gpustats.doctor import background
from gpustats.ledger import pruning, reviews, set_aside, task_status, upkeep
from gpustats.ledger.ingest.capture import capture
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.models import SetAside, Task
from gpustats.ledger.usage import rollups
from gpustats.lib.errors import UserError
from gpustats.lib.times import DAY
from jobs.models import Run
from tests.api.test_metrics import Scrape
from tests.support.product import MIDNIGHT as T

PARTS = {
    "linking": (changed_runs, "catch_up"),
    "findings": (reviews, "catch_up"),
    "rollups": (rollups, "catch_up"),
    "pruning": (pruning, "prune"),
}


def fail(*_):
    raise ValueError("no room")


def test_a_capture_that_cannot_start_shows_as_failed():
    with pytest.raises(UserError):
        capture()
    assert "No Prometheus is set" in Task.objects.get(name="capture").error


@pytest.mark.parametrize(("error", "stored"), [(MemoryError(), "MemoryError"), (OSError("a\0b\udcff"), "a b ")])
def test_any_error_is_recorded(client, error, stored):
    with pytest.raises(type(error)), task_status.recorded("upkeep"):
        raise error
    assert Task.objects.get().error == stored
    assert Scrape(client).by("task_failing", "task") == {"upkeep": 1}


@pytest.mark.parametrize("broken", PARTS)
def test_a_failing_part_of_upkeep_is_named_and_stops_no_other(monkeypatch, broken):
    ran = set()
    for name, (module, function) in PARTS.items():
        monkeypatch.setattr(module, function, fail if name == broken else lambda *_, name=name: ran.add(name))
    for _ in range(2):
        with pytest.raises(UserError, match=rf"at {broken} \(no room\)"):
            upkeep.catch_up()
    assert ran == PARTS.keys() - {broken}
    verdict = background.tasks()
    assert verdict.state == "fault" and f"Upkeep failed at {broken}" in verdict.saw


def test_doctor_follows_the_slurm_task(settings, set_clock):
    settings.SLURM_SOURCE = "sacct"
    set_clock(T)
    with task_status.recorded("slurm"):
        pass
    assert background.tasks().state == "ok"
    set_clock(T + DAY)
    assert background.tasks().state == "warning"  # it may hang, or be killed on every run

    with pytest.raises(ValueError), task_status.recorded("slurm"):
        fail()
    assert background.tasks()[:2] == ("fault", "The slurm task failed: no room")
    set_clock(T + 60)
    assert background.tasks().state == "warning"
    settings.SLURM_SOURCE = ""
    assert background.tasks().state == "ok"


def test_doctor_tells_of_runs_that_nothing_links():
    Run.objects.create(job_id="1", display_id="1", submit=T, seen_at=T)
    verdict = background.linking()
    assert verdict.state == "warning" and "1 run," in verdict.saw
    upkeep.catch_up()
    assert background.linking().state == "ok"
    Run.objects.update(change=Run.Change.CHANGED)
    assert background.linking()[:2] == ("ok", "Linking is under way, with 1 run to go.")


def test_notes_warn_for_a_week_and_end_after_ninety_days(set_clock):
    set_clock(T)
    set_aside.add(SetAside.Kind.SERIES, {f"series {number}": "It is odd." for number in range(5)})
    set_aside.add(SetAside.Kind.RECORD, {"job 7 on hpc": "its user is too long"})
    verdict = background.set_aside_notes()
    assert verdict.state == "warning"
    assert "1 Slurm record and 5 series" in verdict.saw and "job 7 on hpc: its user is too long." in verdict.saw
    assert verdict.saw.count("It is odd.") == 3

    for age, state in [(8, "note"), (89, "note"), (91, "ok")]:
        set_clock(T + age * DAY)
        upkeep.catch_up()
        assert background.set_aside_notes().state == state


def test_an_admin_sees_the_notes_as_text_and_can_delete_them(client):
    assert Scrape(client).by("set_aside", "kind") == {"record": 0, "series": 0}
    set_aside.add(SetAside.Kind.RECORD, {"<b>job</b>": "It is odd."})
    assert Scrape(client).by("set_aside", "kind") == {"record": 1, "series": 0}
    client.force_login(User.objects.create(username="admin", is_superuser=True))
    for path in ("/status", "/admin/ledger/setaside/"):
        assert "&lt;b&gt;job&lt;/b&gt;" in client.get(path).content.decode()

    note = SetAside.objects.get()
    client.post("/admin/ledger/setaside/", {"action": "delete_selected", "_selected_action": note.id, "post": "yes"})
    assert "Nothing is set aside." in client.get("/status").content.decode()
