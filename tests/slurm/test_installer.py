"""install.sh, on a node in a folder."""

import subprocess

import pytest

from tests.support.node import Node

CONF = "etc/slurm/slurm.conf"
RECIPE = 'for gpu in ${SLURM_JOB_GPUS//,/ }; do echo "$SLURM_JOB_ID" >/var/run/dcgm_job_maps/$gpu; done\n'


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def advised(output):
    return [line.split()[0] for line in output.splitlines() if line.startswith(("  Prolog", "  Epilog"))]


def run_folder(node, folder):
    env = {"SLURM_JOB_ID": "8", "SLURM_JOB_GPUS": "1"}
    return [subprocess.run([script], env=env).returncode for script in sorted((node.root / folder).iterdir())]


def test_a_plain_node_gets_the_hooks_the_units_and_three_lines_to_add(node):
    assert advised(node.install()) == [
        "Prolog=/etc/gpustats/slurm_hooks/prolog.sh",
        "Epilog=/etc/gpustats/slurm_hooks/epilog.sh",
        "PrologFlags=Alloc",
    ]
    units = node.root / "etc/systemd/system"
    assert "DIR=/var/run/dcgm_job_maps\n" in (units / "nvidia-dcgm-exporter.service.d/gpustats.conf").read_text()
    assert (units / "gpustats-reconcile.timer").exists() and (units / "gpustats-reconcile.service").exists()
    assert (node.root / CONF).read_text() == "ClusterName=lab\n"


def test_installing_again_keeps_the_settings_and_points_the_exporter_at_their_folder(node):
    node.write(CONF, "\n".join(advised(node.install())))
    node.write("usr/lib/systemd/system/dcgm-exporter.service", "")
    settings = (node.hooks / "hooks.conf").read_text()
    again = node.installer()
    assert advised(again.stdout) == [] and "restart dcgm-exporter" in again.stdout
    assert (node.hooks / "hooks.conf").read_text() == settings
    assert f"DIR={node.maps}\n" in (node.root / "etc/systemd/system/dcgm-exporter.service.d/gpustats.conf").read_text()


def test_a_sites_folder_of_scripts_gains_a_link_and_slurm_conf_needs_no_change(node):
    node.write(CONF, 'prolog = "/etc/slurm/p.d/*.sh" # ours\r\nEpilog=/etc/slurm/e.d/*\nPrologFlags=Serial,contain\n')
    assert advised(node.install()) == []
    assert (node.root / "etc/slurm/p.d/50-gpustats.sh").is_symlink()
    assert run_folder(node, "etc/slurm/p.d") == [0] and node.mapped() == {"1": ["8"]}
    assert run_folder(node, "etc/slurm/e.d") == [0] and node.mapped() == {}


def test_a_sites_one_script_still_runs_under_its_own_name_and_with_its_own_verdict(node):
    site = node.write("site/prolog", '#!/bin/sh\ntouch "$0.ran"\nexit 3\n')
    node.write(CONF, f"Prolog={site}\nPrologFlags=Serial\n")
    output = node.install()
    assert {"Prolog=/etc/gpustats/prolog.d/*", "PrologFlags=Serial,Alloc"} < set(advised(output))
    node.write(CONF, "\n".join(advised(output)))
    assert advised(node.install()) == []
    assert run_folder(node, "etc/gpustats/prolog.d") == [3, 0]
    assert site.with_suffix(".ran").exists() and node.mapped() == {"1": ["8"]}


@pytest.mark.parametrize(
    "files",
    [
        {CONF: "TaskProlog=/site/task\n", "site/task": RECIPE},
        {CONF: "include more.conf", "etc/slurm/more.conf": "taskepilog=/site/task\r\n", "site/task": RECIPE},
        {CONF: "TaskProlog=/site/task\n", "site/task": ". /site/task.d/*\n", "site/task.d/gpu": RECIPE},
        {CONF: "TaskProlog=/site/task\n", "site/task": '"$here"/gpu.sh\n', "site/gpu.sh": RECIPE},
        {CONF: "TaskProlog=/site/task\n", "site/task": 'echo 1 >"$DCGM_HPC_JOB_MAPPING_DIR/0"\n'},
    ],
)
def test_the_task_prolog_recipe_is_refused_with_what_to_remove(node, files):
    for path, text in files.items():
        node.write(path, text)
    done = node.installer()
    assert done.returncode == 1
    assert "log=/site/task, or the lines of " + str(node.root / list(files)[-1]) in done.stderr
    assert not (node.root / "etc/gpustats").exists()


def test_log_only_is_allowed_beside_the_recipe_but_turning_on_is_not(node):
    node.write(CONF, "TaskProlog=/site/task\n")
    node.write("site/task", RECIPE)
    node.install("--log-only")
    assert not (node.root / "etc/systemd").exists()
    assert node.installer().returncode == 1
    assert "log only" in node.start("1", "0")


def test_hooks_that_are_on_do_not_go_back_to_log_only(node):
    node.install()
    assert "already on" in node.installer("--log-only").stderr
    assert node.start("1", "0") == ""


def test_an_unrelated_task_prolog_and_a_commented_recipe_are_left_alone(node):
    node.write(CONF, "#TaskEpilog=/site/old\nTaskProlog=/site/task\n")
    node.write("site/old", RECIPE)
    node.write("site/task", f"#!/bin/bash\n#{RECIPE}echo export TMPDIR=/scratch/$USER >/dev/stdout\n")
    assert "Installed" in node.install()


@pytest.mark.parametrize(
    ("conf", "options", "message"),
    [
        ("", ["--slurm-conf", "nowhere.conf"], "Cannot read nowhere.conf"),
        ("", ["--root"], "takes a folder"),
        ("", ["--force"], "Usage"),
        ("Include gone.conf", [], "gone.conf"),
        ("Include slurm.conf", [], "includes itself"),
        ("TaskProlog=/site/gone", [], "Cannot read /site/gone"),
    ],
)
def test_what_cannot_be_checked_is_named_and_nothing_is_installed(node, conf, options, message):
    node.write(CONF, conf)
    done = node.installer(*options)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not node.hooks.exists()
