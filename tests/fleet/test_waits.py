"""Waits from an imported file alone, and usage by month."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from gpustats.access.models import Grant
from gpustats.ledger.linking import changed_runs
from gpustats.ledger.usage import rollups
from tests.jobs.samples import T, load, sacct

pytestmark = [pytest.mark.django_db, pytest.mark.both_databases]
HOUR = 3600


def ran(raw_id, waited, start=T, hours=1, held=0, tres="gres/gpu:h100=1", **changes):
    eligible = start - waited * HOUR
    times = dict(Submit=eligible - held * HOUR, Eligible=eligible, Start=start, End=start + hours * HOUR)
    return dict(JobID=raw_id, JobIDRaw=raw_id, QOS="normal", NodeList="g1", AllocTRES=tres, **times) | changes


def store(*rows):
    load(sacct(*rows))
    changed_runs.catch_up()


def get(path, name="admin"):
    client = Client()
    client.force_login(User.objects.get_or_create(username=name, is_superuser=name == "admin")[0])
    return client.get(path)


def waits(query, name="admin"):
    rows = get(f"/api/v1/waits?{query}", name).json()["results"]
    return [(row["key"], row["jobs"], row["meanWaitHours"]) for row in rows]


def test_a_wait_runs_from_eligible_and_percentiles_are_interpolated():
    store(ran(1, 2), ran(2, 4, held=9), ran(3, 12), ran(4, 50, tres="cpu=1", ReqTRES="cpu=1"))
    assert get("/api/v1/waits?by=qos&format=csv").getvalue().decode().split() == [
        "key,jobs,meanWaitHours,medianWaitHours,p90WaitHours,jobsWithUnknownWait",
        "normal,3,6,4,10.4,0",
    ]
    assert "10 h 24 min" in get("/waits?from=2026-03-01&to=2026-03-01").text


@pytest.mark.parametrize(
    ("changes", "hours"),
    [
        (dict(Eligible="Unknown"), 5),
        (dict(Eligible=T + 60), 0),
        (dict(Eligible=T - 9 * HOUR), 5),
        (dict(Submit=None), 2),
        (dict(Submit=None, Eligible=None), None),
        (dict(End="Unknown", State="RUNNING"), 2),
        (dict(End=T), 2),
    ],
)
def test_odd_times(changes, hours):
    store(ran(1, 2, held=3, **changes))
    assert waits(f"by=partition&from={T}") == [("gpu", 1, hours)]


def test_only_runs_that_started_in_the_range_count():
    never = dict(Start="None", AllocTRES="", NodeList="None assigned")
    store(
        ran(1, 1, start=T - 1), ran(2, 2), ran(3, 3, start=T + HOUR),
        ran(4, 4, State="CANCELLED", **never), ran(5, 5, State="PENDING", End="Unknown", **never),
    )  # fmt: skip
    assert waits(f"by=qos&from={T}&to={T + HOUR}") == [("normal", 1, 2)]
    assert waits("by=qos&cluster=other") == []


def test_each_requeue_and_array_task_waits_but_a_resize_does_not():
    store(
        ran(1, 1, State="REQUEUED"), ran(1, 3, start=T + 4 * HOUR),
        ran(2, 6, State="RESIZING", QOS="grown"), ran(2, 0, start=T + HOUR, QOS="grown"),
        ran(3, 1, JobID="4_0", QOS="array"), ran(4, 2, JobID="4_1", QOS="array"),
    )  # fmt: skip
    assert waits("by=qos") == [("array", 2, 1.5), ("normal", 2, 2), ("grown", 1, 6)]


def test_models_and_sizes():
    store(
        ran(1, 1, tres="gres/gpu=10"), ran(2, 2, tres="gres/gpu=2,gres/gpu:h100=1,gres/gpu:a100=1"), ran(3, 4),
        ran(4, 5, tres="gres/gpu=1,gres/gpu:1g.10gb=1"), ran(5, 7, tres="gres/shard=2"),
    )  # fmt: skip
    assert waits("by=size") == [("slices", 2, 6), ("1", 1, 4), ("2", 1, 2), ("10", 1, 1)]
    by_model = {key.lower(): (jobs, mean) for key, jobs, mean in waits("by=model")}
    assert (by_model["h100"], by_model["a100"], by_model[""]) == ((2, 3), (1, 2), (2, 4))
    assert 'id="waits-jobs">5<' in get("/waits?from=2026-03-01&to=2026-03-01").text


def test_a_user_sees_their_own_runs_and_a_leader_their_accounts():
    store(
        ran(1, 1, State="REQUEUED", Account="biology"), ran(1, 3, start=T + 4 * HOUR), ran(2, 9, User="boris"),
    )  # fmt: skip
    Grant.objects.create(user_name="leader", account="biology")
    assert waits("by=account", "ana") == [("biology", 1, 1), ("physics", 1, 3)]
    assert waits("by=account", "leader") == [("biology", 1, 1)]
    assert waits("by=account", "chidi") == []


def test_months_are_the_sites(settings):
    settings.TIME_ZONE = "America/New_York"
    midnight = T - 7 * HOUR  # 1 March there
    store(ran(1, 1, start=midnight - HOUR, hours=50), ran(2, 2, start=midnight))
    assert waits("by=month") == [("2026-02", 1, 1), ("2026-03", 1, 2)]

    def usage(query=""):
        rows = get(f"/api/v1/usage?by=month{query}").json()["results"]
        return [(row["key"], row["jobs"], row["allocatedGpuHours"]) for row in rows]

    for days_rolled_up in range(4):
        assert usage() == [("2026-02", 1, 1), ("2026-03", 2, 50)], days_rolled_up
        assert usage(f"&from={midnight + HOUR}") == [("2026-03", 1, 48)]
        rollups.catch_up(budget=0)
    page = get("/usage?by=month&from=2026-02-20&to=2026-03-10").text
    assert "from=2026-02-20&amp;to=2026-02-28&amp;by=job" in page


@pytest.mark.parametrize("path", ["/api/v1/waits?by=user", "/api/v1/waits?from=soon", "/waits?by=user"])
def test_a_bad_parameter_is_refused(path):
    assert get(path).status_code == 400
