import itertools
import time

import pytest

from gpustats.doctor import checks
from gpustats.ledger.models import State
from gpustats.telemetry import selectors
from tests.support.cluster import Device, Run, publish, relabel
from tests.support.services import prometheus, write

HEALTH = ("XID_ERRORS", "SM_CLOCK", "UNCORRECTABLE_REMAPPED_ROWS", "ROW_REMAP_FAILURE", "PCIE_REPLAY_COUNTER")
CLUSTERS = (f"c{number}" for number in itertools.count())


def on(job, host="g1", index=0, utilization=80, until=550, **options):
    """One device's series, from two minutes ago."""
    now = time.time()
    series = publish([Run(job, [Device(host, index, **options)], now - 120, now + until, utilization)])
    labels, samples = series[0]
    health = [(labels | {"__name__": f"DCGM_FI_DEV_{name}"}, [(t, 0) for t, _ in samples]) for name in HEALTH]
    return series + health


def without(series, *endings):
    return [one for one in series if not one[0]["__name__"].endswith(endings)]


def examine():
    return {result.name: result.as_json() for result in checks.run()}


def named(found, state):
    return [name for name, check in found.items() if check["state"] == state]


@pytest.fixture(scope="module")
def server():
    with prometheus() as url:
        yield url


@pytest.fixture
def site(server, settings, transactional_db):
    """Stores series under a cluster of the test's own, and returns the checks by name."""
    cluster = next(CLUSTERS)
    settings.PROMETHEUS_URL = server
    settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.for_cluster(cluster)
    State.objects.update_or_create(pk=1, defaults={"cursor": time.time() - 70})

    def look(series=()):
        write(server, relabel(series, cluster=cluster))
        return examine()

    return look
