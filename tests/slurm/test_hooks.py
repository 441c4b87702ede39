"""The hooks, with stand-ins for nvidia-smi and squeue."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.exporter import read_mapping
from tests.support.node import Node, gpu_uuid, mig_uuid


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.install()
    node.program("scontrol", "echo gpu01")
    node.program("squeue", "exit 1")
    return node


def test_a_job_is_in_its_devices_files_from_prolog_to_epilog(node):
    assert node.start("41", "0,2") == ""
    assert (node.maps / "2").read_text() == "41\n"
    assert node.mapped() == {"0": ["41"], "2": ["41"]}
    assert node.end("41") == ""
    assert read_mapping(node.maps) == {"0": ["0"], "2": ["0"]}


def test_an_epilog_removes_only_its_own_id(node):
    for job in ["1", "11", "110"]:
        node.start(job, "0")
    node.end("11")
    node.end("7")  # one that had no prolog
    assert node.mapped() == {"0": ["1", "110"]}


def test_a_second_prolog_moves_the_id_and_never_repeats_it(node):
    node.start("5", "0,1,1")
    node.start("5", "1-2")
    assert node.mapped() == {"1": ["5"], "2": ["5"]}


def test_hooks_that_run_at_once_lose_no_id_and_show_no_half_written_file(node):
    old, new = [str(job) for job in range(10, 14)], [str(job) for job in range(20, 24)]
    for job in ["1", *old]:
        node.start(job, "0")
    with ThreadPoolExecutor(8) as pool:
        running = [pool.submit(node.start, job, "0") for job in new] + [pool.submit(node.end, job) for job in old]
        while not all(one.done() for one in running):
            assert (node.maps / "0").read_text().startswith("1\n")
    assert [one.result() for one in running] == [""] * 8
    assert sorted(node.mapped()["0"]) == ["1", *new]


def test_a_job_without_gpus_writes_nothing(node):
    assert node.hook("prolog", SLURM_JOB_ID="3") + node.end("3") == ""
    assert not node.maps.exists()


def test_what_an_earlier_recipe_left_is_tidied_and_closed_to_users(node):
    node.write("maps/0", " 7\r\n7\n\n0\nnot a job\n8").chmod(0o666)
    node.write("maps/1", "0\n").chmod(0o666)
    (node.maps / "2").symlink_to(elsewhere := node.write("elsewhere", "99\n"))
    node.maps.chmod(0o1777)
    node.start("9", "0,2")
    node.hook("reconcile")
    assert node.mapped() == {"0": ["7", "8", "9"], "2": ["9"]}
    assert elsewhere.read_text() == "99\n"
    modes = {path.name: path.stat().st_mode & 0o7777 for path in [node.maps, *node.maps.iterdir()]}
    assert modes == {"maps": 0o755, ".gpustats": 0o700} | dict.fromkeys("0123", 0o644)


MIG = {1: [2, 13, 13], 3: [1]}  # two compute instances share GPU instance 13


@pytest.mark.parametrize(
    ("mig", "order", "numbers", "visible", "devices"),
    [
        ({}, "index", "0,1", f"{gpu_uuid(3)},{gpu_uuid(1)}", ["1", "3"]),
        (MIG, "index", "1,5", f"{mig_uuid(1, 0)},{mig_uuid(3, 0)}", ["1.2", "3.1"]),
        (MIG, "index", "2,3", f"{mig_uuid(1, 1)},{mig_uuid(1, 2)}", ["1.13"]),
        (MIG, "minor", "1,4", f"{mig_uuid(1, 0)},{gpu_uuid(2)}", ["1.2", "2"]),
        (MIG, "index", "2", f"MIG-{gpu_uuid(1)}/13/0", ["1.13"]),
        ({}, "minor", "0,3", None, ["1", "2"]),
        ({}, "0,1,3", "2", None, ["3"]),
        (MIG, f"0,1.2,1.13,{mig_uuid(3, 0)}", "2,3", None, ["1.13", "3.1"]),
    ],
)
@pytest.mark.parametrize("reconciled", [False, True])
def test_slurms_devices_become_the_exporters(node, mig, order, numbers, visible, devices, reconciled):
    node.has_gpus(minors=(2, 10, 0, 1), mig=mig)
    node.configure(f"GPUSTATS_GPU_ORDER={order}")
    if reconciled:
        node.hook("reconcile")
    assert node.start("6", numbers, visible) == ""
    assert node.mapped() == {device: ["6"] for device in devices}


@pytest.mark.parametrize(
    ("mig", "order", "visible"),
    [(MIG, "index", "2"), (MIG, "index", mig_uuid(2, 0)), ({}, "0,1", "2"), ({}, "mnior", "2"), ({}, "index", "GPU-0")],
)
def test_a_device_that_cannot_be_told_is_logged_and_not_guessed(node, mig, order, visible):
    node.has_gpus(mig=mig)
    node.configure(f"GPUSTATS_GPU_ORDER={order}")
    assert f"job 6: cannot tell which device '{visible}' is" in node.start("6", "2", visible)
    assert node.mapped() == {}
    assert "job 6" in (node.root / "syslog").read_text()


def test_a_prolog_that_sees_only_its_own_card_uses_the_saved_listing(node):
    node.hook("reconcile")
    node.program("nvidia-smi", f"echo 'GPU 0: NVIDIA A100-SXM4-80GB (UUID: {gpu_uuid(2)})'")
    node.start("6", "2", gpu_uuid(2))
    assert node.mapped() == {"2": ["6"]}


def test_a_card_partitioned_since_the_last_listing_is_found(node):
    node.hook("reconcile")
    node.has_gpus(mig=MIG)
    node.start("6", "1", mig_uuid(1, 0))
    assert node.mapped() == {"1.2": ["6"]}


@pytest.mark.parametrize("fault", ["exit 9", "exec sleep 300"])
def test_numbers_still_work_when_nvidia_smi_fails_or_hangs(node, fault):
    node.program("nvidia-smi", fault)
    assert "nvidia-smi" in node.start("6", "1", gpu_uuid(1))
    assert node.mapped() == {"1": ["6"]}


def test_minor_order_is_not_guessed_without_nvidia_smi(node):
    node.program("nvidia-smi", "exit 9")
    node.configure("GPUSTATS_GPU_ORDER=minor")
    assert "cannot tell" in node.start("6", "1")
    assert node.mapped() == {}


@pytest.mark.parametrize(
    ("setting", "logged"),
    [
        ("if then", "not valid bash"),
        ("exit 3", "gave up"),
        ("sleep 300", "gave up"),
        ("DCGM_HPC_JOB_MAPPING_DIR=maps", "absolute path"),
        ("DCGM_HPC_JOB_MAPPING_DIR=$HERE/hooks.conf/maps", "cannot take over"),
        ("SLURM_JOB_ID='6 7'", "not a job id"),
    ],
)
def test_a_fault_is_logged_and_never_reaches_slurm(node, setting, logged):
    node.configure(setting)
    assert logged in node.start("6", "1")
    assert node.mapped() == {}


def test_a_lock_that_is_never_freed_does_not_hold_up_the_job(node):
    node.start("5", "0")
    with open(node.maps / ".gpustats/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "cannot lock" in node.start("6", "1")


def test_settings_saved_with_crlf_work(node):
    settings = node.hooks / "hooks.conf"
    settings.write_bytes(settings.read_bytes().replace(b"\n", b"\r\n"))
    node.start("6", "1")
    assert node.mapped() == {"1": ["6"]}


def test_reconcile_clears_only_jobs_that_have_left_the_node(node):
    for job, gpus in {"1": "0", "11": "0,1", "12": "2", "13": "3"}.items():
        node.start(job, gpus)
    node.program(
        "squeue", r'[[ $* == *=gpu01* && -z $SQUEUE_USERS ]] && printf "11 RUNNING\n12 SUSPENDED\n13 PENDING\n"'
    )
    assert "job 1 is still in" in node.hook("reconcile", SQUEUE_USERS="root")
    assert node.mapped() == {"0": ["11"], "1": ["11"], "2": ["12"]}


def test_reconcile_clears_nothing_while_slurm_is_down(node):
    node.start("1", "0")
    assert "no id is cleared" in node.hook("reconcile")
    assert node.mapped() == {"0": ["1"]}


def test_reconcile_spares_a_job_that_starts_while_it_asks_slurm(node):
    node.start("1", "0")
    node.start("2", "1")
    node.program("squeue", f"SLURM_JOB_ID=1 SLURM_JOB_GPUS=0,3 {node.hooks}/prolog.sh")
    node.hook("reconcile")
    assert node.mapped() == {"0": ["1"], "3": ["1"]}


def test_reconcile_gives_every_free_device_a_zero(node):
    node.has_gpus(mig=MIG | {0: [3]})
    assert node.hook("reconcile") == ""
    assert read_mapping(node.maps) == {device: ["0"] for device in ["0.3", "1.2", "1.13", "2", "3.1"]}


def test_log_only_says_what_it_would_do_and_touches_nothing(tmp_path):
    node = Node(tmp_path)
    node.install("--log-only")
    node.program("scontrol", "echo gpu01")
    node.program("squeue", "")
    node.write("maps/0", "4\n").chmod(0o666)
    assert f"would write '6' to {node.maps}/1" in node.start("6", "1")
    assert "would take job 4 out" in node.end("4")
    assert f"would write '0' to {node.maps}/0" in node.hook("reconcile")
    assert os.listdir(node.maps) == ["0"] and node.mapped() == {"0": ["4"]}
    assert (node.maps / "0").stat().st_mode & 0o777 == 0o666

    node.install()
    node.start("6", "1")
    assert node.mapped()["1"] == ["6"]
