"""A job that waits as it did is not merged again, and none of its news is missed."""

import pytest

from gpustats.ledger.linking import changed_runs
from gpustats.ledger.models import Job
from jobs import merging, slurm_json, store
from jobs.models import Run, Wait
from jobs.record import Report
from tests.jobs.samples import T, accounted, number, queued

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
UNSTARTED = dict(job_state=["PENDING"], start_time=number(0), end_time=number(0), tres_req_str="cpu=8,gres/gpu=1")


def sync(seconds, reason="Priority", **changes):
    """Stores the controller's word and then accounting's."""
    in_accounting = accounted(0, 0, state={"current": ["PENDING"]}, nodes="None assigned", tres={}, steps=[])
    in_accounting["time"] |= {"submission": T - 50, "total": {}}
    tally = store.Tally()
    for job in (queued(**UNSTARTED | changes, state_reason=reason), in_accounting):
        store.store(list(slurm_json.records({"jobs": [job]}, Report(), T + seconds)), tally)
    changed_runs.catch_up()
    return tally


def test_an_unchanged_job_is_not_merged_but_stays_alive(monkeypatch):
    sync(0)
    sync(60)
    monkeypatch.delattr(merging, "merge")
    for seconds in range(120, 1300, 60):
        tally = sync(seconds)
        assert (tally.read, tally.changed) == (2, 0)
        run = Run.objects.get()
        assert T + seconds - 180 < run.seen_at == run.reason_at == Job.objects.get().end
        assert (run.change, run.reason) == (Run.Change.NONE, "Priority")


def test_each_change_is_stored_even_one_back_to_what_was():
    for minute, reason in enumerate(["Priority", "Priority", "Resources", "Resources", "Priority"]):
        sync(60 * minute, reason)
        assert Run.objects.get().reason == reason
    waits = Wait.objects.order_by("id").values_list("reason", "first_seen")
    assert list(waits) == [("Priority", T), ("Resources", T + 120), ("Priority", T + 240)]
    sync(300, tres_req_str="cpu=8,gres/gpu=4")
    assert Job.objects.get().gpu_count == 4


def test_a_job_that_was_given_up_comes_back():
    sync(0)
    sync(60)
    store.give_up(Run.objects.all())
    sync(1000)
    assert Run.objects.values_list("state", "end").get() == ("PENDING", None)
