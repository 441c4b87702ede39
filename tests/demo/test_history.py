"""The demo's past months could have happened, and give billing something to show on any date."""

import time
from collections import defaultdict
from datetime import UTC, datetime
from statistics import mean

import numpy as np
import pytest

from gpustats.billing import budget_use
from gpustats.billing.models import Budget
from gpustats.demo import archive, billing
from gpustats.demo.hardware import NODES
from gpustats.demo.series import DAY
from gpustats.demo.workload import HOUR, runs_between
from gpustats.ledger.models import Hour
from gpustats.reports import statements
from jobs import accounts, gres

START = 20_500 * DAY
UNTIL = START + 21 * DAY + 5 * HOUR


@pytest.fixture(scope="module")
def records():
    return list(archive.records(START, UNTIL))


def test_no_node_gives_out_more_gpus_than_it_has_even_where_the_workload_takes_over(records):
    changes = defaultdict(list)
    for record in records:
        assert record.submit <= record.eligible < record.start < record.end <= UNTIL
        ((gres_type, count),) = gres.gpus(record.alloc_tres, "").items()
        changes[record.nodes, gres_type] += [(record.start, count), (record.end, -count)]
    live_runs = runs_between(UNTIL, UNTIL)
    for device in {device for run in live_runs for device in run.devices}:
        taken_at = min(run.start for run in live_runs if device in run.devices)
        changes[device.node.name, device.gres].append((taken_at, 1))
    devices = [(node.name, device.gres) for node in NODES for device in node.devices()]
    for place, steps in changes.items():
        assert np.cumsum([step for _, step in sorted(steps)]).max() <= devices.count(place)

    job_ids = [int(record.job_id) for record in records] + list({run.job_id for run in live_runs})
    assert len(set(job_ids)) == len(job_ids)


def test_people_wait_for_h100s_and_hardly_for_the_rest(records):
    waits = defaultdict(list)
    for record in records:
        waits[record.partition].append((record.start - record.eligible) / HOUR)
    assert mean(waits.pop("h100")) > 2
    assert max(map(mean, waits.values())) < 0.5


@pytest.mark.slow
def test_in_the_first_minutes_of_a_year_there_are_closed_months_corrections_and_a_budget(db, monkeypatch):
    now = datetime(2026, 1, 1, 0, 5, tzinfo=UTC).timestamp()
    monkeypatch.setattr(time, "time", lambda: now)
    Hour.objects.create(start=int(now) // HOUR * HOUR - 48 * HOUR, read_until=now)
    billing.set_up()
    billing.set_up()  # as a second run does

    states = [(summary["month"], summary["state"]) for summary in statements.summaries(statements.ADMIN)]
    assert states == [("2026-01", "open"), ("2025-12", "open"), ("2025-11", "closed"), ("2025-10", "closed")]
    assert statements.closability("2025-12") == statements.Closability(refusal=None, obstacles=[])
    for month, kinds in {"2025-11": ["correction", "adjustment"], "2025-12": ["correction"]}.items():
        (vision,) = statements.statement(statements.ADMIN, month, "vision")["accounts"]
        assert [line["kind"] for line in vision["lines"] if line["kind"] != "usage"] == kinds
        assert (vision["parent"], vision["costCentre"]) == ("computing", "CC-4120")
    (standing,) = budget_use.standings(Budget.objects.all(), accounts.load())
    assert 85 < standing.used_pct < 95 and standing.runs_out_on
