"""A small cluster with one node for each thing that can be unknown, in a real Prometheus and in the ledger."""

import time

import pytest

from gpustats.ledger.models import State
from gpustats.telemetry import breaker
from tests.support import ledger, services
from tests.support.cluster import Run, publish, relabel

HISTORY_SECONDS = 1800


class Site:
    def __init__(self, url):
        self.url = url
        self.now = int(time.time()) // 60 * 60
        self.start = self.now - HISTORY_SECONDS
        self.series = []

    def label(self, raw_id, devices, utilization, ago=None, since=None):
        """Publishes the devices with this job label, or with none, until `ago` seconds ago or for good."""
        end = self.now + 500 if ago is None else self.now - ago
        start = self.start if since is None else self.now - since
        series = publish([Run(raw_id or "0", devices, start, end, utilization, watts=None)])
        self.series += series if raw_id else relabel(series, drop=("hpc_job",))

    def capture(self):
        services.write(self.url, self.series)
        past = [(labels, [sample for sample in samples if sample[0] < self.now]) for labels, samples in self.series]
        ledger.settle(past, self.start, self.now, overwrite=True)
        State.objects.update(horizon=self.now)

    def slurm(self, raw_id, nodes, gpus=1, ended_ago=None, **fields):
        end = None if ended_ago is None else self.now - ended_ago
        start = fields.pop("start", self.start)
        ledger.record(raw_id, start, end, nodes, f"gres/gpu={gpus}", seen_at=end or self.now, **fields)


@pytest.fixture
def site(db, settings, monkeypatch):
    monkeypatch.setattr(breaker, "BUDGET_SECONDS", 60)  # a busy machine must not pass for an outage
    monkeypatch.setattr(breaker.Asker.__call__, "__defaults__", (60,))
    with services.prometheus() as url:
        settings.PROMETHEUS_URL = url
        yield Site(url)


@pytest.fixture
def cluster(site):
    """Twelve GPUs: 4 in use, of which 1 is idle; 3 free, of which 1 has a stale label; and 5 unknown."""
    busy, idle, free, stale = ledger.gpus("gpu01", 4)
    site.label("8800001", [busy], 90)
    site.label("8800002", [idle], 0)
    site.label("0", [free], 0)
    site.label("8800003", [stale], 0)

    held, *unheld = ledger.gpus("gpu07", 3)  # its exporter died
    site.label("8800004", [held], 77, ago=900)
    site.label("0", unheld, 0, ago=900)

    working, *resting = ledger.gpus("dev01", 3)  # it has no hooks
    site.label(None, [working], 99)
    site.label(None, resting, 0)

    first, second = ledger.gpus("gpu02", 2)
    site.label("8800006", [first], 50)
    site.label("0", [second], 0)
    site.capture()

    site.slurm("8800001", "gpu01")
    site.slurm("8800002", "gpu01", user="boris", account="biology")
    site.slurm("8800003", "gpu01", ended_ago=1200, user="boris", account="biology")
    site.slurm("8800004", "gpu07")
    site.slurm("8800005", "dev01", user="boris", account="biology")
    site.slurm("8800006", "gpu02")
    return site
