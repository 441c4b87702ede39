"""A few finished jobs before a fixed present, for the tests of Overview and Usage."""

from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest

from gpustats.ledger import reviews
from gpustats.ledger.models import Price, State
from gpustats.web import range_form
from tests.support import ledger
from tests.support.cluster import Run, publish

HOUR = 3600
NOON = int(datetime(2025, 11, 3, 12, tzinfo=UTC).timestamp())  # the day after New York's clocks went back
NOW = NOON + 34 * 60 + 56


@pytest.fixture
def clock(monkeypatch):
    """The present, as the range controls see it. Set its `now` to move it."""
    present = SimpleNamespace(now=NOW)
    monkeypatch.setattr(range_form, "time", SimpleNamespace(time=lambda: present.now))
    return present


@pytest.fixture
def history(db, clock):
    """Jobs 1 to 4 began before the last hour and end in it. Jobs 5 and 6 lie just before the last day and week."""
    two_nodes = [*ledger.gpus("gpu01"), *ledger.gpus("gpu02", model="NVIDIA H100 80GB HBM3")]
    runs = [
        Run("1", two_nodes, NOON - HOUR, NOON, lambda position, _: 0 if position else 90),
        Run("2", ledger.gpus("gpu03"), NOON - HOUR // 2, NOON, 0),
        Run("3", ledger.gpus("gpu04", 8), NOON - HOUR, NOON, 80),  # healthy, and yet it wastes the most
        Run("4", ledger.gpus("gpu05"), NOON - 2400, NOON, 0),  # Slurm has no record of it
        Run("5", ledger.gpus("gpu01"), NOON - 25 * HOUR, NOON - 24 * HOUR, 95),
        Run("6", ledger.gpus("gpu01"), NOON - 168 * HOUR, NOON - 167 * HOUR, 95),
    ]
    series = publish(runs)
    for hours_before_noon in (168, 25, 1):
        start = NOON - hours_before_noon * HOUR
        ledger.settle(series, start, start + 2 * HOUR)

    owners = {"1": ("ana", "nlp"), "2": ("boris", "nlp"), "3": ("chidi", "physics")}
    owners |= {"5": ("ana", "nlp"), "6": ("ana", "nlp")}
    for run in runs:
        if run.job in owners:
            user, account = owners[run.job]
            nodes = ",".join(sorted({device.host for device in run.devices}))
            ledger.record(
                run.job, run.start, run.end, nodes, f"gres/gpu={len(run.devices)}", user=user, account=account
            )
    State.objects.update(horizon=NOW)
    Price.objects.create(since=date(2020, 1, 1), per_gpu_hour=2)
    reviews.catch_up()
