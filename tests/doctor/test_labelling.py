"""Doctor's advice on job labels, for each exporter."""

import pytest

from gpustats.doctor import series as series_checks
from gpustats.doctor import slurm as slurm_checks
from gpustats.telemetry import dialects, probes
from jobs.record import Record
from jobs.source import Queue

NOW = 1_800_000_000


def sample(name, labels, time=NOW):
    source = dialects.describe(labels, name)
    return probes.LatestSample(name, labels, source.device, source.job_id, time, 80)


def nvidia(job, gpu=0, instance=None, node="n1", time=NOW):
    labels = {"Hostname": node, "gpu": str(gpu), "hpc_job": job}
    if instance is not None:
        labels |= {"GPU_I_ID": str(instance), "GPU_I_PROFILE": "1g.10gb"}
    return sample("DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, time)


def amd(job):
    return sample("gpu_gfx_activity", {"hostname": "a1", "gpu_id": "0", "job_id": job})


def card(*jobs, **options):
    """A MIG card, with one instance for each label."""
    return [nvidia(job, instance=instance, **options) for instance, job in enumerate(jobs, start=1)]


def with_job(labels, tres="gres/gpu=1", nodes="n1", start=NOW - 3600):
    job = Record(job_id="7", state="RUNNING", submit=start, start=start, nodes=nodes, alloc_tres=tres)
    return slurm_checks.LabelsAndQueue(labels, NOW, Queue("", [job]))


@pytest.mark.parametrize("had_label", [False, True])
@pytest.mark.parametrize(
    ("labels", "advised"),
    [
        ([nvidia("")], {"Install the hooks", "3.3.6-3.4.2"}),
        (card("", ""), {"Install the hooks", "3.3.6-3.4.2", "4.5.3-4.8.2"}),
        ([amd("")], {"AMD's own"}),
        ([amd(""), nvidia("")], {"Install the hooks", "3.3.6-3.4.2", "AMD's own"}),
    ],
)
def test_a_site_with_no_labels_is_told_what_its_own_exporter_needs(monkeypatch, labels, advised, had_label):
    monkeypatch.setattr(probes, "had_job_label", lambda _: had_label)
    verdict = series_checks.job_labels(labels)
    assert verdict.state == ("warning" if had_label else "fault")
    phrases = ["Install the hooks", "3.3.6-3.4.2", "4.5.3-4.8.2", "AMD's own"]
    assert {phrase for phrase in phrases if phrase in verdict.fix} == advised


def test_an_amd_site_is_never_sent_to_the_hooks():
    verdicts = [
        series_checks.job_labels([amd("6_5")]),
        slurm_checks.unlabelled_jobs(with_job([amd("")], nodes="a1")),
        slurm_checks.stale_labels(with_job([amd("99")], nodes="a1")),
    ]
    for verdict in verdicts:
        assert verdict.state == "fault"
        assert "AMD's" in verdict.fix
        assert "hooks" not in verdict.fix
        assert "reconcile" not in verdict.fix


def test_an_unlabelled_job_on_a_mig_node_names_the_least_exporter():
    assert "4.5.3-4.8.2" in slurm_checks.unlabelled_jobs(with_job(card("", ""))).fix
    assert "4.5.3-4.8.2" not in slurm_checks.unlabelled_jobs(with_job([nvidia(""), *card("", node="n2")])).fix


@pytest.mark.parametrize(
    ("labels", "tres"),
    [
        (card("7", "7", "7"), "gres/gpu=1,gres/gpu:1g.10gb=1"),
        (card("7", "7", "7") + card("8", "8", "8"), "gres/gpu=2"),
        (card("7", "7") + card("7", "0", node="n2"), "gres/gpu=2"),
    ],
)
def test_a_label_on_every_instance_where_slurm_gave_fewer_is_a_fault(labels, tres):
    verdict = slurm_checks.mig_labels(with_job(labels, tres))
    assert verdict.state == "fault"
    assert verdict.saw.endswith("fewer. n1: 7.")
    assert "4.5.3-4.8.2" in verdict.fix


@pytest.mark.parametrize(
    ("labels", "tres"),
    [
        pytest.param(card("7", "0", "8"), "gres/gpu=1", id="its one instance"),
        pytest.param(card("7", "7") * 2, "gres/gpu=2", id="all instances, scraped twice"),
        pytest.param([*card("7", "7"), nvidia("7")], "gres/gpu=2", id="the card beside its instances"),
        pytest.param(card("7", "7"), "cpu=4", id="no known allocation"),
        pytest.param(card("7", "0") + card("0", "7", time=NOW - 3700), "gres/gpu=1", id="an earlier run"),
        pytest.param([nvidia("7"), nvidia("7", gpu=1)], "gres/gpu=1", id="no MIG"),
    ],
)
def test_other_labels_are_no_sign_of_an_old_exporter(labels, tres):
    assert slurm_checks.mig_labels(with_job(labels, tres)).state == "ok"
