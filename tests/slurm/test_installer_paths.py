"""How install.sh finds the site's scripts, and keeps them running beside the hooks."""

import tempfile
from pathlib import Path

import pytest

from tests.slurm.test_installer import CONF, RECIPE, advised, run_folder
from tests.support.node import Node

CONFIGLESS = "SlurmctldParameters=idle_on_node_suspend,enable_configless\n"
PROLOG = "/etc/gpustats/slurm_hooks/prolog.sh"
WRAPPER = "etc/gpustats/prolog.d/10-site"
WRAPPED = "Prolog=/etc/gpustats/prolog.d/*"


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def wrapper_of(script):
    return f'#!/bin/bash\nexec {script} "$@"\n'


def prolog_lines(output):
    return [line for line in advised(output) if line.startswith("Prolog=")]


@pytest.mark.parametrize(
    "files",
    [
        {CONF: "Prolog=site/pro.sh\n"},
        {CONF: 'prolog = "site/pro.sh" # ours\r\n'},
        {CONF: "Prolog=site/\\\npro.sh\n"},
        {CONF: "Include /opt/more.conf\n", "opt/more.conf": "Prolog=site/pro.sh"},
        {CONF: "Include d/a.conf\n", "etc/slurm/d/a.conf": "Include b.conf", "etc/slurm/b.conf": "Prolog=site/pro.sh"},
        {CONF: "Include d/a.conf\n", "etc/slurm/d/a.conf": "Include b", "etc/slurm/d/b": "Prolog=site/pro.sh"},
        {
            CONF: "ClusterName=Lab\nInclude %c.conf\nInclude other*\n",
            "etc/slurm/lab.conf": "Prolog=site/pro.sh",
            "etc/slurm/other.conf": "Prolog=other.sh",
        },
    ],
)
def test_a_relative_script_starts_from_the_folder_of_slurm_conf(node, files):
    for path, text in (files | {"etc/slurm/site/pro.sh": ""}).items():
        node.write(path, text)
    done = node.installer()
    assert (prolog_lines(done.stdout), done.stderr) == ([WRAPPED], "")
    assert (node.root / WRAPPER).read_text() == wrapper_of("/etc/slurm/site/pro.sh")


def test_the_folder_is_that_of_a_link_to_slurm_conf_and_not_of_its_target(node):
    node.write("etc/slurm/pro.sh", "")
    (node.root / CONF).unlink()
    (node.root / CONF).symlink_to(node.write("shared/slurm.conf", "Prolog=pro.sh\n"))
    node.install()
    assert (node.root / WRAPPER).read_text() == wrapper_of("/etc/slurm/pro.sh")


@pytest.mark.parametrize("key", ["TaskProlog", "TaskEpilog"])
def test_a_relative_task_script_is_searched_for_the_recipe(node, key):
    node.write(CONF, f"{key}=task.sh\n")
    assert "Cannot read /etc/slurm/task.sh" in node.installer().stderr
    node.write("etc/slurm/task.sh", RECIPE)
    assert f"{key}=task.sh, or the lines of {node.root}/etc/slurm/task.sh" in node.installer().stderr
    node.write("etc/slurm/task.sh", "echo export A=1\n")
    assert "Installed" in node.install()


def test_a_relative_pattern_gains_one_link_however_often_it_is_installed(node):
    node.write(CONF, "Prolog=first.sh\nProlog=prolog.d/*.sh\n")
    node.write("etc/slurm/first.sh", "")
    assert prolog_lines(node.install()) == prolog_lines(node.install()) == []
    assert run_folder(node, "etc/slurm/prolog.d") == [0]
    assert node.mapped() == {"1": ["8"]}


@pytest.mark.parametrize(
    "conf",
    [
        "Prolog=a.sh\nProlog=/site/b.sh\n",
        "Prolog=p.d/[0-9]*\n",
        "Prolog=both.d/*\nEpilog=/etc/slurm/both.d/*\n",
        CONFIGLESS + "Prolog=a.sh\n",
        CONFIGLESS + "Prolog=*.sh\n",
    ],
)
def test_where_the_sites_lines_must_stay_the_hook_gets_a_further_line(node, conf):
    node.write("etc/slurm/a.sh", "")
    node.write(CONF, conf)
    assert f"Prolog={PROLOG}    # a further line; before Slurm 24.05, call this from " in node.install()
    assert not list(node.root.rglob("*50-gpustats*"))
    node.write(CONF, f"{conf}Prolog={PROLOG}\n")
    assert prolog_lines(node.install()) == []


@pytest.mark.parametrize("value", ["p.d/a.sh", "p.d/[a-z]*"])
def test_a_relative_script_that_calls_the_hook_is_left_alone(node, value):
    node.write(CONF, f"Prolog={value}\n")
    node.write("etc/slurm/p.d/a.sh", f"#!/bin/sh\n{PROLOG}\n")
    assert prolog_lines(node.install()) == []


def test_a_configless_node_is_read_from_its_cache_and_not_from_a_leftover(node):
    node.write("run/slurm/conf/slurm.conf", "Prolog=pro.sh\n")
    assert "call this from pro.sh" in node.install()
    assert not (node.root / WRAPPER).exists()


def test_a_folder_on_another_file_system_is_safe_for_nodes_without_the_hooks(node):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        (node.root / "shared").symlink_to(shared)
        node.write(CONF, "Prolog=/shared/*\n")
        assert "Linked" in node.install()
        assert "Linked" not in node.install()
        assert f"exec {PROLOG}\n" in Path(shared, "50-gpustats").read_text()
        assert run_folder(node, "shared") == [0]  # this machine stands for a node with no hooks


@pytest.mark.parametrize("conf", ["Epilog=gone.sh", WRAPPED])
def test_a_relative_script_that_is_missing_stops_the_install(node, conf):
    node.write(CONF, conf)
    node.write(WRAPPER, wrapper_of("gone.sh"))
    done = node.installer()
    assert done.returncode == 1
    assert f"there is no {node.root}/etc/slurm/gone.sh" in done.stderr
    assert not node.hooks.exists()


def test_an_absolute_script_that_is_missing_may_be_mounted_later_and_gets_a_warning(node):
    node.write(CONF, "Prolog=/nfs/pro.sh\n")
    done = node.installer()
    assert prolog_lines(done.stdout) == [WRAPPED]
    assert "the Prolog /nfs/pro.sh is missing" in done.stderr


def test_a_new_node_is_told_that_it_lacks_the_wrapper(node):
    node.write(CONF, WRAPPED)
    assert "your own Prolog does not run here" in node.installer().stderr
    assert (node.root / "etc/gpustats/prolog.d/50-gpustats").exists()


@pytest.mark.parametrize("conf", [WRAPPED, 'Prolog="my pro.sh"'])
def test_a_wrapper_with_a_relative_name_is_fixed_once(node, conf):
    node.write(CONF, conf)
    node.write("etc/slurm/my pro.sh", "")
    wrapper = node.write(WRAPPER, wrapper_of(r"my\ pro.sh"))
    assert "Fixed" in node.install()
    assert "Fixed" not in node.install()
    assert wrapper.read_text() == wrapper_of(r"/etc/slurm/my\ pro.sh")


def test_a_wrapper_that_the_site_edited_is_kept(node):
    node.write(CONF, WRAPPED)
    wrapper = node.write(WRAPPER, wrapper_of("nice /site/pro.sh"))
    node.install()
    assert wrapper.read_text() == wrapper_of("nice /site/pro.sh")


def test_a_configless_node_with_such_a_wrapper_is_told_to_name_its_script_again(node):
    node.write("run/slurm/conf/slurm.conf", WRAPPED)
    node.write("run/slurm/conf/pro.sh", "")
    wrapper = node.write(WRAPPER, wrapper_of("pro.sh"))
    for _ in range(2):
        assert prolog_lines(node.install()) == ["Prolog=pro.sh", f"Prolog={PROLOG}"]
    assert wrapper.read_text() == wrapper_of("/run/slurm/conf/pro.sh")
