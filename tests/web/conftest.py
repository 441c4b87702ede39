import time

import pytest
from django.contrib.auth.models import Group, User
from django.core.cache import cache
from django.test import Client

from gpustats.access.models import Grant
from gpustats.ledger.models import Job, State
from tests.support import ledger
from tests.support.chromium import chromium
from tests.support.cluster import Run, publish


@pytest.fixture(autouse=True)
def _fresh(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # for speed
    cache.clear()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def signed_in(db):
    """A browser of "admin", "viewer", "leader" (granted biology), any other user, or nobody."""
    viewers, _ = Group.objects.get_or_create(name="viewers")  # tests that commit flush what the migration made

    def client(name):
        browser = Client(headers={"Accept": "text/html"}, REMOTE_ADDR="192.0.2.1")
        if name:
            user, _ = User.objects.get_or_create(username=name, is_superuser=name == "admin")
            user.groups.set([viewers] if name == "viewer" else [])
            Grant.objects.get_or_create(user_name="leader", account="biology")
            browser.force_login(user)
        return browser

    return client


@pytest.fixture
def add_job(db):
    """Stores a job that has been running for 20 minutes, and returns our id for it."""
    now, series = int(time.time()) // 60 * 60, []

    def add(raw_id, devices, **fields):
        series.extend(publish([Run(raw_id, devices, now - 1200, now, 20)]))
        ledger.settle(series, now - 1200, now, overwrite=True)
        State.objects.update(horizon=now)  # not the end of the hour, which is yet to come
        nodes = fields.pop("nodes", devices[0].host)
        ledger.record(raw_id, now - 1200, None, nodes, f"gres/gpu={len(devices)}", seen_at=now, **fields)
        return Job.objects.filter(raw_id=raw_id).latest("id").id

    return add


@pytest.fixture
def jobs(add_job):
    """Three users' jobs on the node n1, by user."""
    owners = [("7710001", "ana", "physics"), ("7710002", "boris", "biology"), ("7710003", "chidi", "geology")]
    return {
        user: add_job(raw_id, [device], user=user, account=account, name=f"work-of-{user}")
        for (raw_id, user, account), device in zip(owners, ledger.gpus("n1", 3), strict=True)
    }
