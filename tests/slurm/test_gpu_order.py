"""The order of a node's GPUs: what install.sh makes of gres.conf, and what the hooks then map."""

import pytest

from tests.support.node import Node

GRES_CONF = "etc/slurm/gres.conf"


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.has_gpus(minors=(2, 10, 0, 1))
    node.install()
    return node


@pytest.mark.parametrize(
    "gres_conf", ["AutoDetect=nvidia", "#AutoDetect=nvml\r\nNodeName=g[1-9] autodetect=NVIDIA\r\n"]
)
def test_autodetect_nvidia_maps_by_minor_number(node, gres_conf):
    node.hook("reconcile")  # saves a listing in the default order
    node.write(GRES_CONF, gres_conf)
    assert "Set GPUSTATS_GPU_ORDER=minor" in node.installer().stdout
    for position in range(4):
        node.start(f"10{position}", str(position))
    assert node.mapped() == {"2": ["100"], "3": ["101"], "0": ["102"], "1": ["103"]}

    settings = (node.hooks / "hooks.conf").read_text()
    assert node.installer().stderr == ""
    assert (node.hooks / "hooks.conf").read_text() == settings


@pytest.mark.parametrize(
    ("gres_conf", "setting", "warning"),
    [
        ("AutoDetect=nvml", "", ""),
        ("AutoDetect=nvidia", "GPUSTATS_GPU_ORDER=0,1,3", ""),
        ("AutoDetect=nvidia", "GPUSTATS_GPU_ORDER=index", "needs GPUSTATS_GPU_ORDER=minor"),
        ("AutoDetect=nvml", "GPUSTATS_GPU_ORDER=minor", "needs GPUSTATS_GPU_ORDER=index"),
        ("AutoDetect=nvml\nNodeName=g2 AutoDetect=nvidia", "", "minor for AutoDetect=nvidia"),
        ("Name=gpu File=/dev/nvidia[0-3]", "", "minor for AutoDetect=nvidia or File="),
        ("AutoDetect=rsmi", "", "AMD's own prolog"),
        ("Include gone.conf", "", "gres.conf cannot be read"),
    ],
)
def test_otherwise_the_settings_are_kept_and_a_doubt_is_named(node, gres_conf, setting, warning):
    node.write(GRES_CONF, gres_conf)
    node.configure(setting)
    settings = (node.hooks / "hooks.conf").read_text()
    done = node.installer()
    assert done.returncode == 0
    assert warning in done.stderr
    assert bool(done.stderr) == bool(warning)
    assert (node.hooks / "hooks.conf").read_text() == settings
