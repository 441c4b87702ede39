from types import SimpleNamespace

import numpy as np
import pytest

from gpustats.accounting.devices import Device
from gpustats.accounting.findings.kinds import Thresholds
from gpustats.accounting.findings.sizing import oversized
from gpustats.ledger.linking.slurm_runs import to_slurm_run
from jobs.models import Run

RTX_6000 = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def device(model, profile=""):
    return Device("", "n1", "0", "", "1" if profile else "", profile, model)


@pytest.mark.parametrize(
    ("model", "profile", "fraction"),
    [
        ("NVIDIA A100-SXM4-80GB", "3g.40gb", 3 / 7),
        ("NVIDIA A30", "2g.12gb", 2 / 4),
        ("NVIDIA H100 NVL", "1g.24gb", 1 / 7),
        (RTX_6000, "1g.24gb+gfx", 1 / 4),
        ("NVIDIA RTX PRO 5000 Blackwell", "1g.24gb", 1 / 2),
        ("NVIDIA RTX PRO 4500 Blackwell", "1g.16gb", 1 / 2),
        ("AMD Instinct MI300X", "cpx", 1 / 8),
        ("AMD Instinct MI300A", "cpx", 1 / 6),
        ("AMD Instinct MI300A", "tpx", 1 / 3),
        ("", "dpx", 1 / 2),
    ],
)
def test_a_device_is_its_part_of_the_card(model, profile, fraction):
    assert device(model, profile).fraction == fraction


@pytest.mark.parametrize(
    ("gres_type", "cards"),
    [
        ("h100", 1),
        ("nvidia_gh200_144g_hbm3e", 1),
        ("1g.10gb", 1 / 7),
        ("1g.6gb", 1 / 4),
        ("1g_6gb", 1 / 4),
        ("4g.96gb", 1),
        ("2g.32gb", 1),
        ("nvidia_rtx_pro_6000_blackwell_server_edition_1g.24gb", 1 / 4),
        ("rtxpro5000_1g.24gb", 1 / 2),
        ("mi300x_cpx", 1 / 8),
        # Cards of different slices have these, and the smallest reading is billed.
        ("1g.24gb", 1 / 7),
        ("1g.16gb", 1 / 7),
        ("2g.48gb", 2 / 4),
    ],
)
def test_a_gres_type_is_allocated_as_its_part_of_a_card(gres_type, cards):
    run = Run(start=0, nodes="n1", alloc_tres=f"gres/gpu:{gres_type}=1,gres/gpu=1")
    assert to_slurm_run(run).grants[0].cards == cards


def advice(small_device, has_gib, used_gib):
    job = SimpleNamespace(
        devices=[small_device],
        memory_mib=[has_gib * 1024],
        device_means=np.array([9.0]),
        mean=9.0,
        card_seconds=np.array([3600.0]),
    )
    finding = oversized(job, 100 * used_gib / has_gib, Thresholds())
    return finding and finding.advice


@pytest.mark.parametrize(
    ("model", "profile", "has_gib", "used_gib", "words"),
    [
        ("NVIDIA GH200 480GB", "", 95, 25, "3g.48gb"),
        ("NVIDIA GH200 144G HBM3e", "", 143, 20, "2g.36gb"),
        ("NVIDIA GB200", "", 185, 25, "2g.47gb"),
        ("NVIDIA B300 SXM6 AC", "", 268, 5, "1g.34gb"),
        (RTX_6000, "", 95, 5, "1g.24gb"),
        ("NVIDIA A100-SXM4-40GB", "3g.20gb", 20, 2, "1g.5gb"),
        ("AMD Instinct MI210", "", 64, 2, "shard"),
    ],
)
def test_advice_names_something_that_the_card_has(model, profile, has_gib, used_gib, words):
    assert words in advice(device(model, profile), has_gib, used_gib)


def test_an_amd_partition_is_not_told_to_use_mig():
    assert advice(device("AMD Instinct MI300X", "dpx"), 96, 2) is None
