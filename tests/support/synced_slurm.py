"""A fixture that reads a real Slurm in the test's own process, through each source in turn."""

import pytest

from gpustats.ledger.ingest import slurm as slurm_sync
from tests.support.slurm import API_VERSION, PATH


@pytest.fixture(params=["rest", "sacct"])
def sync(request, cluster, settings, monkeypatch):
    settings.SLURM_SOURCE = request.param
    settings.SLURM_CONF = cluster.env["SLURM_CONF"]
    settings.SLURM_URL, settings.SLURM_API_VERSION = f"http://127.0.0.1:{cluster.ports['slurmrestd']}", API_VERSION
    settings.SLURM_API_ACCOUNT, settings.SLURM_API_TOKEN = "root", cluster.rest_settings()["SLURM_API_TOKEN"]
    monkeypatch.setenv("PATH", PATH)
    yield slurm_sync.on_schedule
    cluster.cancel_all()
