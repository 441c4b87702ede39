"""Both sources against a real Slurm."""

import time
from contextlib import nullcontext

import pytest

from jobs.errors import Refused, SlurmError, Unreachable
from jobs.local import Local
from jobs.models import Run
from jobs.rest import Rest
from jobs.sync import Sync
from tests.jobs.samples import stored
from tests.support.services import free_port, wait_until
from tests.support.slurm import API_VERSION, slurm

FORGED = "a|b\n99|99|lab|root"


@pytest.fixture(scope="module")
def lab():
    with slurm() as lab:
        yield lab


def rest(lab, **changes):
    given = dict(user="root", token=lab.rest_settings()["SLURM_API_TOKEN"]) | changes
    return Rest(f"http://127.0.0.1:{lab.ports['slurmrestd']}", **given)


def sources(lab):
    return [rest(lab), Local(lab.env["SLURM_CONF"])]


@pytest.fixture(params=[0, 1], ids=["slurmrestd", "sacct"])
def source(lab, request):
    yield sources(lab)[request.param]
    lab.cancel_all()


@pytest.mark.django_db
def test_both_sources_store_the_same_runs_and_change_nothing_of_each_others(lab):
    failed = lab.submit("--gres=gpu:1", f"--job-name={FORGED}", script="exit 3", user="games")
    running, held = lab.submit("--gres=gpu:2"), lab.submit("--gres=gpu:1", "--hold", "--array=1-9")
    lab.wait_running(running)
    states = ["sacct", "-anXP", "--format=State", f"--jobs={failed},{running}"]
    wait_until(lambda: lab.run(*states).split() == ["FAILED", "RUNNING"], "accounting has both")
    for order in (sources(lab), sources(lab)[::-1]):
        Run.objects.all().delete()
        first, second = (Sync(one, ["lab"], nullcontext) for one in order)
        first.to_now()
        runs = {row[0]: row[1:] for row in stored("display_id", "user", "account", "state", "exit_code", "has_gpus")}
        assert runs[failed] == ("games", "vision", "FAILED", "3:0", True)
        assert runs[running] == ("daemon", "physics", "RUNNING", "", True)
        assert runs[f"{held}_[1-9]"] == ("daemon", "physics", "PENDING", "", True)
        assert Run.objects.get(job_id=failed).name == FORGED
        second.to_now()
        assert (second.tally.new, second.tally.changed) == (0, 0)
    lab.cancel_all()


def test_history_keeps_to_its_range_and_cuts_no_run_short(lab, source):
    job = lab.submit("--gres=gpu:1")
    wait_until(lambda: (run := source.job(job)) and run.start and time.time() > run.start + 3, "it has run a while")
    start = source.job(job).start
    wait_until(
        lambda: job in {run.job_id for run in source.history(start + 1, start + 2) if run.start == start}, "found"
    )
    assert source.history(start - 7200, start - 3600) == []


def test_an_unknown_job_is_none(source):
    source.ping()
    assert source.job("99999") is None
    with pytest.raises(SlurmError, match="not a raw job id"):
        source.job("--user=daemon")


@pytest.mark.parametrize("token", ["", "wrong"])
def test_a_bad_token_is_never_taken_for_an_empty_cluster(lab, token):
    source = rest(lab, token=token)
    for call in (source.ping, source.queue, lambda: source.history(int(time.time()) - 60, int(time.time()))):
        with pytest.raises(Refused, match="SLURM_API_TOKEN"):
            call()


def test_a_dead_server_is_told_from_a_bad_token():
    with pytest.raises(Unreachable, match="SLURM_SERVER"):
        Rest(f"http://127.0.0.1:{free_port()}").ping()


def test_a_token_file_is_read_again(lab, tmp_path):
    source = rest(lab, token_file=str(tmp_path / "jwt"))
    (tmp_path / "jwt").write_text("expired")
    with pytest.raises(Refused):
        source.ping()
    (tmp_path / "jwt").write_text(lab.run("scontrol", "token") + "\n")
    source.ping()
    assert source.version == API_VERSION
