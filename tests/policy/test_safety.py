"""When the policy acts, and above all when it does not."""

import pytest

from gpustats.ledger import measurement_store
from gpustats.scheduling import schedule
from jobs.models import Run
from tests.policy.site import POWER
from tests.support.cluster import Device, cut, overwrite
from tests.support.ledger import gpus, record

pytestmark = pytest.mark.slow

FIRST, SECOND = "first-warning", "second-warning"
FOREVER = 1e12


def steps(site):
    return [(minute, step) for minute, step, _ in site.log(channel__in=["email", "slurm", ""])]


def test_it_is_off_by_default(settings):
    assert not settings.IDLE_POLICY.is_on
    assert not [task for task in schedule.tasks() if "policy" in task]


def test_an_idle_job_gets_two_warnings_and_no_more(site):
    site.job()
    site.run_to(70)
    assert steps(site) == [(22, FIRST), (28, SECOND)]
    assert site.mail.subjects == [
        "Job 7 has left its GPUs idle for 20 min",
        "Second warning: job 7 has left its GPUs idle for 26 min",
    ]
    assert not any("be cancelled" in message.get_content() for message in site.mail.messages)
    assert "gpustats.policy.enforcing.on_schedule" in schedule.tasks()


def test_cancellation_comes_once_after_the_time_that_the_second_warning_gave(site, cancelled):
    site.job()
    site.run_to(45)
    assert steps(site) == [(22, FIRST), (28, SECOND), (34, "cancel"), (34, "cancel")]
    assert "01:18 UTC, it will be cancelled" in site.mail.messages[1].get_content()  # minute 33
    assert site.mail.subjects[2] == "Job 7 was cancelled: its GPUs were idle for 32 min"
    assert cancelled == ["7"]


def test_work_in_the_last_minute_saves_the_job_and_starts_the_sequence_again(site, cancelled):
    site.job(use=lambda gpu, minute: 40 * (gpu == 1 and minute == 32))
    site.run_to(58)
    assert steps(site) == [(22, FIRST), (28, SECOND), (34, "reset"), (56, FIRST)]
    assert cancelled == []


def test_work_during_an_outage_of_ours_is_not_overlooked(site, cancelled):
    site.job(use=lambda gpu, minute: 90 * (minute == 31))
    site.run_to(30)
    site.run_to(120, step=90)
    site.run_to(122)
    assert steps(site)[2:] == [(120, "reset"), (122, FIRST)]
    assert cancelled == []


def spoiled(change):
    def arrange(site):
        site.job()
        site.spoil = change

    return arrange


def in_holes(series):
    return [(labels, [one for one in samples if one[0] % 600 >= 180]) for labels, samples in series]


def shared(site):
    site.job("7", gpus("a"))
    site.job("8", gpus("a"))


def exempt(kind, name, **fields):
    def arrange(site):
        site.configure(exempt=frozenset({(kind, name)}))
        site.job(**fields)

    return arrange


SPARED = {
    "busy": lambda site: site.job(use=80),
    "one GPU of two busy": lambda site: site.job(use=lambda gpu, minute: 80 * gpu),
    "barely used": lambda site: site.job(use=2),
    "a burst now and then": lambda site: site.job(use=lambda gpu, minute: 50 * (minute % 15 == 0)),
    "high power": lambda site: site.job(watts=250),
    "high power for a small card": lambda site: site.job(devices=gpus("a", model="Tesla T4"), watts=65),
    "no power": spoiled(lambda series: [one for one in series if one[0]["__name__"] != POWER]),
    "no utilization": spoiled(lambda series: [one for one in series if one[0]["__name__"] == POWER]),
    "frozen exporter": spoiled(lambda series: overwrite(series, POWER, 0, FOREVER, 61.3)),
    "low coverage": spoiled(in_holes),
    "no samples": spoiled(lambda series: []),
    "a GPU unmeasured": lambda site: site.job(devices=gpus("a", 15), tres="gres/gpu=16"),
    "a node unmeasured": lambda site: site.job(nodes="a,b", tres="gres/gpu=4"),
    "GPUs not counted by Slurm": lambda site: site.job(tres="cpu=4"),
    "unknown to Slurm": lambda site: site.measure("7", gpus("a")),
    "shared": shared,
    "a shard": lambda site: site.job(devices=gpus("a"), tres="gres/shard=1"),
    "suspended": lambda site: site.job(state="SUSPENDED"),
    "resumed": lambda site: site.job(suspended_seconds=900),
    "heterogeneous": lambda site: site.job(display_id="7+0"),
    "exempt user": exempt("user", "ana"),
    "exempt account": exempt("account", "physics", account="Physics"),
    "exempt partition": exempt("partition", "gpu"),
    "exempt QOS": exempt("qos", "long", qos="long"),
    "QOS unknown": exempt("qos", "long"),
}


@pytest.mark.parametrize("case", SPARED)
def test_a_job_is_left_alone_while_an_idle_one_on_another_node_is_warned(site, case):
    SPARED[case](site)
    spoil = site.spoil
    site.job("99", gpus("z"), user="bo", account="art", partition="other", qos="normal")
    site.spoil = lambda series: [
        *spoil([one for one in series if one[0]["Hostname"] != "z"]),
        *(one for one in series if one[0]["Hostname"] == "z"),
    ]
    site.run_to(45, step=5)
    assert site.mail.recipients == ["bo@example.org"] * 2


@pytest.mark.parametrize(
    "arrange",
    [
        lambda site: site.job(devices=gpus("a", model="NVIDIA H100 80GB HBM3"), watts=120),
        lambda site: site.job(devices=[Device("a", 0, mig=("1g.10gb", 3))], tres="gres/gpu:1g.10gb=1"),
        lambda site: site.job(devices=gpus("a") + gpus("b"), nodes="a,b"),
        lambda site: (site.job(), site.job("8", [Device("a", 2)], use=90)),
    ],
    ids=["a large card at rest", "MIG", "two nodes", "a busy neighbour"],
)
def test_idle_jobs_of_other_shapes_are_warned(site, arrange):
    arrange(site)
    site.run_to(25, step=5)
    assert site.mail.subjects == ["Job 7 has left its GPUs idle for 20 min"]


def test_a_short_hole_in_the_samples_does_not_hold_a_warning_back(site):
    site.job()
    site.spoil = lambda series: cut(series, site.at(10), site.at(11))
    site.run_to(22)
    assert steps(site) == [(22, FIRST)]


def suspend(site):
    Run.objects.update(state="SUSPENDED")


AFTER_THE_WARNINGS = {
    "capture stops": lambda site: setattr(site, "captures", False),
    "Slurm falls silent": lambda site: setattr(site, "sync", lambda: Run.objects.update(seen_at=site.at(20))),
    "the exporter stops": lambda site: setattr(site, "spoil", lambda series: cut(series, site.at(30), FOREVER)),
    "power rises": lambda site: setattr(site, "spoil", lambda series: overwrite(series, POWER, 0, FOREVER, 280)),
    "it is suspended": suspend,
    "it is exempted": lambda site: site.configure(exempt=frozenset({("user", "ana")})),
    "cancellation is turned off": lambda site: site.configure(mode="warn"),
    "it is requeued": lambda site: (
        record("7", site.start, site.now, state="REQUEUED", tres="gres/gpu=2"),
        record("7", site.now + 60, None, tres="gres/gpu=2", has_gpus=True),
    ),
}


@pytest.mark.parametrize("case", AFTER_THE_WARNINGS)
def test_a_twice_warned_job_is_not_cancelled_if(site, cancelled, case):
    site.job()
    site.run_to(30)
    AFTER_THE_WARNINGS[case](site)
    site.run_to(50)
    assert len(site.mail.messages) == 2
    assert cancelled == []


def test_samples_that_are_behind_give_no_warning(site):
    site.job()
    site.configure(mode="off")
    site.run_to(25, step=25)
    site.configure(mode="warn")
    site.captures = False
    site.run_to(31, step=6)
    assert site.log() == []


def test_warnings_lapse_over_a_long_gap(site, cancelled):
    site.job()
    site.spoil = lambda series: cut(series, site.at(30), site.at(50))
    site.run_to(72)
    assert [step for _, step in steps(site)] == [FIRST, SECOND, "reset", FIRST]
    assert cancelled == []


def test_warnings_that_did_not_speak_of_cancellation_do_not_lead_to_it(site, cancelled):
    site.job()
    site.configure(mode="warn")
    site.run_to(40)
    site.configure(mode="cancel")
    site.run_to(54)
    assert steps(site)[2:] == [(42, "reset"), (44, FIRST), (50, SECOND)]
    assert cancelled == []


def test_the_timelines_of_working_jobs_are_never_read(site, monkeypatch):
    site.job("7", gpus("a", 4), use=lambda gpu, minute: 80 * (gpu == 0))
    site.job("8", gpus("b"), use=90)
    site.job("9", gpus("c"))
    read, tracks = set(), measurement_store.tracks
    monkeypatch.setattr(measurement_store, "tracks", lambda nodes, *span: read.update(nodes) or tracks(nodes, *span))
    site.configure(after_seconds=3600)
    site.run_to(140, step=10)
    assert read == {"c"}
