"""A stored run that cannot be linked is set aside, and the rest goes on."""

import random
import string

import pytest
from django.db import OperationalError, connection

from gpustats.ledger.linking import changed_runs, relink
from gpustats.ledger.models import SetAside
from jobs.models import Run as SlurmRun
from tests.support.cluster import Run, publish
from tests.support.ledger import gpus, job, jobs, record, settle
from tests.support.product import HOUR, expect
from tests.support.product import MIDNIGHT as T

LONG = "".join(random.Random(1).choices(string.ascii_letters, k=4000))
YEAR_2099 = 4_070_908_800


def store(raw_id, **fields):
    """As 0.1.0 would have, which checked less."""
    usual = dict(display_id=raw_id, user="ana", state="COMPLETED", nodes="a", alloc_tres="gres/gpu=1", has_gpus=True)
    times = dict(submit=T, start=T, end=T + HOUR, seen_at=T + HOUR)
    SlurmRun.objects.create(job_id=raw_id, cluster="hpc", **usual | times | fields)


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (dict(user=LONG), "4000 characters"),
        (dict(alloc_tres="gres/gpu=999999999K"), "count of GPUs"),
        (dict(end=YEAR_2099, seen_at=YEAR_2099), "in the future"),
        (dict(nodes="a[1-"), "not a host list"),
        (dict(display_id=LONG), "index row"),
    ],
)
def test_odd_run_stops_neither_linking_nor_capture_and_comes_back_when_corrected(odd, reason):
    if "display_id" in odd and connection.vendor != "postgresql":
        odd, reason = dict(nodes="a]"), "not a host list"  # SQLite's indexes take any length
    for raw_id in "12345":
        store(raw_id, **(odd if raw_id == "4" else {}))
    changed_runs.catch_up()
    assert [listed["jobId"] for listed in jobs()] == ["1", "2", "3", "5"]
    note = SetAside.objects.get()
    assert "job 4 on hpc" in note.subject and reason in note.reason

    settle(publish([Run("4", gpus("a"), T, T + HOUR, 50, all_metrics=False)]), T, T + HOUR)
    expect(job("4"), userName="", avgUtilization=50)

    record("4", T, T + HOUR)
    expect(job("4"), userName="ana", allocatedGpuHours=1)
    assert not SetAside.objects.exists()


def test_database_that_fails_sets_nothing_aside(monkeypatch):
    def fail(*_):
        raise OperationalError("database or disk is full")

    store("1")
    monkeypatch.setattr(relink, "relink", fail)
    with pytest.raises(OperationalError):
        changed_runs.catch_up()
    monkeypatch.undo()
    changed_runs.catch_up()
    assert (job("1")["allocatedGpuHours"], SetAside.objects.count()) == (1, 0)
