import logging

import pytest

from tests.policy.site import Site, smtp, webhook
from tests.support.product import HOUR, MIDNIGHT

logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd's


@pytest.fixture
def mail():
    with smtp() as mailbox:
        yield mailbox


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture
def site(db, settings, monkeypatch, mail):
    """Starts at 00:45, so that every story crosses an hour."""
    return Site(settings, monkeypatch, mail, MIDNIGHT + HOUR * 3 // 4)


@pytest.fixture
def cancelled(site, monkeypatch):
    """Turns cancellation on, and lists the jobs that reach it. test_on_slurm.py takes it from there."""
    found = []
    site.configure(mode="cancel")
    monkeypatch.setattr("gpustats.policy.cancelling.for_idleness", lambda run, policy: found.append(run.job_id) or "")
    return found
