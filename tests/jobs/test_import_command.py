import io
import sys
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from gpustats.ledger.models import Job, SetAside
from gpustats.lib.errors import UserError
from tests.jobs.samples import T, sacct, stored

pytestmark = pytest.mark.django_db


@pytest.fixture
def import_jobs(monkeypatch):
    """Imports text from stdin, and returns stderr."""

    def run(text, *options):
        errors = io.StringIO()
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(io.BytesIO(text.encode()))))
        call_command("import_jobs", "-", "--timezone=UTC", *options, stdout=io.StringIO(), stderr=errors)
        return errors.getvalue()

    return run


def notes():
    return dict(SetAside.objects.values_list("subject", "reason"))


def test_a_skipped_job_is_noted_until_it_is_read(import_jobs):
    import_jobs(sacct(dict(End="2026-02-01T00:00:00"), dict(JobID=8, JobIDRaw=8), dict(JobID="Total", JobIDRaw="")))
    assert notes() == {"job 7 on hpc": "import-jobs skipped it: it ends before it starts"}
    import_jobs(sacct())
    assert notes() == {}


def test_a_job_is_noted_under_the_given_cluster_even_if_no_row_can_be_read(import_jobs):
    with pytest.raises(UserError, match="None of the 1 rows"):
        import_jobs(sacct(dict(Cluster=None, User="x" * 4000)), "--cluster=west")
    assert list(notes()) == ["job 7 on west"]


def test_ambiguous_dates_fail_until_their_order_is_given(import_jobs):
    text = sacct(dict(Submit="01/03/2026 11:59", Start="01/03/2026 12:00", End="01/03/2026 14:00"))
    with pytest.raises(UserError, match=r"line 2: '01/03/2026 11:59'.*--date-order"):
        import_jobs(text)
    import_jobs(text, "--date-order=dmy")
    assert (stored("start"), notes()) == ([(T,)], {})


def test_a_runaway_is_named_and_its_bill_comes_down_to_its_limit(import_jobs):
    running = dict(State="RUNNING", End="Unknown", ElapsedRaw=90 * 86_400)
    assert "Job 6_5 has run for 90 days" in import_jobs(sacct(running))
    assert "Job 6_5 is shown running far past its time limit" in import_jobs(
        sacct(running | dict(Timelimit="24:00:00"))
    )
    assert Job.objects.get().allocated_seconds == 2 * 86_400
