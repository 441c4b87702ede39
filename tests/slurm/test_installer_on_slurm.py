"""A real Slurm, set up as install.sh says, on a site with relative scripts and AutoDetect=nvidia."""

import os
import stat

import pytest

from tests.slurm.test_installer import advised
from tests.support.node import Node, gpu_uuid
from tests.support.services import wait_until
from tests.support.slurm import require_slurm, slurm

MINORS = (2, 10, 0, 1)  # of the cards, in the exporter's order
WRAPPED = ["Prolog=/etc/gpustats/prolog.d/*", "Epilog=/etc/gpustats/epilog.d/*", "PrologFlags=Alloc"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    node.has_gpus(MINORS)
    node.install()
    node.configure(f"DCGM_HPC_JOB_MAPPING_DIR={node.maps}/$SLURMD_NODENAME")
    return node


def detected_gpus(node, has_uuids):
    """Slurm takes these lines of fake_gpus.conf in place of what it would detect."""
    lines = []
    for gpu, minor in enumerate(MINORS):
        device = node.root / f"nvidia{minor}"
        device.unlink(missing_ok=True)
        os.mknod(device, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        uuid = gpu_uuid(gpu) if has_uuids else "(null)"
        lines.append(f"a100|16|0-15|(null)|{device}|{uuid}|nvidia_gpu_env\n")
    return "".join(lines)


@pytest.fixture(scope="module", params=["numbers", "uuids"])
def naming(request):
    """How Slurm names a whole GPU to the prolog. It detects UUIDs from 25.11 on."""
    return request.param


@pytest.fixture(scope="module")
def cluster(node, naming):
    require_slurm()
    site_script = f'#!/bin/bash\necho "${{0##*/}} $CUDA_VISIBLE_DEVICES" >>{node.root}/ran-$SLURM_JOB_ID\n'
    files = {
        "before.conf": "Prolog=pro.sh\nEpilog=epi.sh\n",
        "pro.sh": site_script,
        "epi.sh": site_script,
        "gres.conf": "Name=shard Count=8\n",
        "fake_gpus.conf": detected_gpus(node, has_uuids=naming == "uuids"),
    }
    # Slurm runs outside the installer's --root.
    conf = "\n".join(WRAPPED).replace("=/", f"={node.root}/")
    with slurm(conf, files) as cluster:
        folder = cluster.folder / "etc"
        (folder / "gres.conf").write_text("AutoDetect=nvidia\n" + files["gres.conf"])  # which 22.05 would refuse
        assert advised(node.installer("--slurm-conf", str(folder / "before.conf")).stdout) == WRAPPED
        (folder / "gres.conf").write_text(files["gres.conf"])
        yield cluster


@pytest.mark.parametrize(("gres", "devices"), [("gpu:1", ["2"]), ("gpu:3", ["2", "3", "0"]), ("shard:1", ["2"])])
def test_a_job_runs_with_the_sites_scripts_and_is_mapped_in_minor_order(cluster, node, naming, gres, devices):
    job = cluster.submit("--nodelist=gpu01", f"--gres={gres}", script="touch began-$SLURM_JOB_ID; sleep 600")
    wait_until((cluster.work / f"began-{job}").exists, "the job runs")
    assert node.mapped("gpu01") == {device: [job] for device in devices}

    cluster.cancel_all()
    assert node.mapped("gpu01") == {}
    assert cluster.run("sinfo", "--noheader", "--list-reasons") == ""  # no node is drained

    prolog_run, epilog_run = (node.root / f"ran-{job}").read_text().splitlines()[-2:]
    assert prolog_run.startswith("pro.sh ")
    assert epilog_run.startswith("epi.sh ")
    if naming == "uuids" and gres.startswith("gpu"):
        assert gpu_uuid(2) in prolog_run
