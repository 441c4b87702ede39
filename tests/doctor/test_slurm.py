"""A real Slurm against the labels in a real Prometheus."""

import time

import pytest

from gpustats.doctor import slurm as slurm_checks
from gpustats.telemetry import selectors
from tests.doctor.conftest import examine, named, on
from tests.support.services import free_port, wait_until, write
from tests.support.slurm import slurm


@pytest.fixture(scope="module")
def cluster():
    with slurm() as lab:
        yield lab


@pytest.fixture
def lab(cluster, settings, tmp_path):
    (tmp_path / "jwt").write_text(cluster.rest_settings()["SLURM_API_TOKEN"])
    settings.SLURM_SOURCE, settings.SLURM_URL = "rest", f"http://127.0.0.1:{cluster.ports['slurmrestd']}"
    settings.SLURM_API_ACCOUNT, settings.SLURM_TOKEN_FILE = "root", str(tmp_path / "jwt")
    settings.SLURM_CONF = cluster.env["SLURM_CONF"]
    yield cluster
    cluster.cancel_all()


def test_a_bad_token_and_a_dead_server_are_told_apart(lab, site, settings):
    settings.SLURM_TOKEN_FILE, settings.SLURM_API_TOKEN = "", "wrong"
    found = site(on("7"))
    assert named(found, "fault") == ["Slurm"]
    assert named(found, "skipped") == ["Unlabelled jobs", "Stale labels", "MIG labels"]
    assert "refused" in found["Slurm"]["saw"] and "scontrol token" in found["Slurm"]["mend"]
    settings.SLURM_URL = f"http://127.0.0.1:{free_port()}"
    assert "cannot be reached" in examine()["Slurm"]["saw"]


def test_a_fixed_token_that_expires_soon_is_a_warning(lab, site, settings):
    settings.SLURM_TOKEN_FILE, settings.SLURM_API_TOKEN = "", lab.rest_settings()["SLURM_API_TOKEN"]
    check = site(on("7"))["Slurm"]
    assert check["state"] == "warning" and "It expires in" in check["saw"]


@pytest.mark.parametrize("source", ["rest", "sacct"])
def test_jobs_without_labels_and_labels_without_jobs_are_listed_by_node(lab, site, settings, monkeypatch, source):
    settings.SLURM_SOURCE = source
    ended = lab.submit("--gres=gpu:1", "-w", "gpu01", script="true")
    good, unmapped, silent = (lab.submit("--gres=gpu:1", "-w", node) for node in ("gpu01", "gpu01", "gpu02"))
    lab.wait_running(good, unmapped, silent, lab.submit("-w", "gpu01"))  # the last has no GPU
    lab.wait_ended(ended)
    over = time.time()

    monkeypatch.setattr(slurm_checks, "HOOK_GRACE_SECONDS", 3600)
    found = site(on(good, "gpu01.example.org") + on(ended, "gpu01", 1, interval=1))
    assert named(found, "fault") == [], "hooks get time to take effect"

    monkeypatch.setattr(slurm_checks, "HOOK_GRACE_SECONDS", 0)
    wait_until(lambda: time.time() > over + 2, "there is a sample from after the job's end")
    found = site(on("99999", "gpu01", 2))
    assert named(found, "fault") == ["Unlabelled jobs", "Stale labels"]
    assert found["Unlabelled jobs"]["saw"].endswith(f"samples. gpu01: {unmapped}; gpu02: {silent}.")
    assert "On gpu01, read" in found["Unlabelled jobs"]["mend"]
    assert "No GPU series comes from gpu02" in found["Unlabelled jobs"]["mend"]
    assert found["Stale labels"]["saw"].endswith(f"run. gpu01: {ended}, 99999.")
    assert site(on(unmapped, "gpu01", 3) + on(silent, "gpu02"))["Unlabelled jobs"]["state"] == "ok"


def test_a_job_on_more_mig_instances_than_slurm_gave_shows_an_old_exporter(lab, site, monkeypatch):
    monkeypatch.setattr(slurm_checks, "HOOK_GRACE_SECONDS", -60)  # the job has only just started
    job = lab.submit("--gres=gpu:1", "-w", "gpu01")
    lab.wait_running(job)
    assert site(on(job, "gpu01", mig=("3g.40gb", 1)))["MIG labels"]["state"] == "ok"
    check = site(on(job, "gpu01", mig=("3g.40gb", 2)))["MIG labels"]
    assert check["state"] == "fault"
    assert check["saw"].endswith(f"gpu01: {job}.")


def test_another_clusters_labels_are_not_held_against_this_slurm(lab, site, settings, server):
    job = lab.submit("--gres=gpu:1", "-w", "gpu01")
    lab.wait_running(job)
    write(server, on(job, "gpu01", cluster="x-here") + on("88888", "far01", cluster="x-there"))
    settings.LIVE_FILTER = settings.CAPTURE_FILTER = selectors.parse('cluster=~"x-.*"')
    assert examine()["Stale labels"]["state"] == "ok"
