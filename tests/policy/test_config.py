from pathlib import Path

import pytest

from gpustats.config import idle_policy, mail
from gpustats.config.environment import Environment
from gpustats.lib.errors import UserError

ON = {"IDLE_POLICY": "warn", "SMTP_URL": "smtp://hpc:p%40ss@127.0.0.1", "MAIL_FROM": "HPC <hpc@example.org>"}


def read(has_slurm=True, **values):
    env = Environment(Path("/nonexistent"))
    env.values = {f"GPUSTATS_{name}": value for name, value in values.items() if value}
    return idle_policy.read(env, has_mail=mail.read(env).is_set_up, has_slurm=has_slurm)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("IDLE_POLICY", "true"),
        ("IDLE_AFTER", "60"),
        ("IDLE_AFTER", "5m"),
        ("IDLE_GRACE", "1m"),
        ("IDLE_WATTS", "H100=lots"),
        ("IDLE_EXEMPT", "ana"),
        ("IDLE_EXEMPT", "user=ana,bo"),
        ("IDLE_EXEMPT", "user=ana qos=long"),
        ("IDLE_EXEMPT", "user=svc*"),
        ("IDLE_EXEMPT", "group=ops"),
        ("IDLE_WEBHOOK", "chat.example.org"),
        ("SMTP_URL", "mail.example.org:25"),
        ("SMTP_URL", ""),
        ("MAIL_FROM", "hpc"),
        ("MAIL_FROM", ""),
        ("MAIL_DOMAIN", "example.org, example.com"),
    ],
)
def test_a_bad_or_missing_setting_is_named(name, value):
    with pytest.raises(UserError, match=f"GPUSTATS_{name}"):
        read(**ON | {name: value})


def test_the_policy_needs_slurm():
    with pytest.raises(UserError, match="SLURM_SERVER"):
        read(has_slurm=False, **ON)


def test_exemptions_ignore_case_and_spaces():
    assert read(IDLE_EXEMPT="User = Ana, qos=long").exempt == {("user", "ana"), ("qos", "long")}


@pytest.mark.parametrize(
    ("setting", "watts"),
    [("", [100, 75, 150]), ("A100 PCIe=70,a100=90", [70, 75, 150]), ("H100=130, 80", [80, 80, 130])],
)
def test_the_most_specific_power_limit_wins(setting, watts):
    models = ["NVIDIA A100-PCIE-40GB", "NVIDIA A10", "NVIDIA H100 80GB HBM3"]
    assert list(map(read(IDLE_WATTS=setting).busy_watts, models)) == watts


@pytest.mark.parametrize(
    ("model", "watts"),
    [
        ("NVIDIA A2", 30),
        ("NVIDIA A16", 35),
        ("Tesla T4", 40),
        ("NVIDIA L4", 40),
        ("NVIDIA A10G", 75),
        ("NVIDIA A30", 75),
        ("NVIDIA H200 NVL", 150),
        ("NVIDIA GH200 480GB", 100),
        ("NVIDIA B200", 100),
        ("AMD Instinct MI300X", 100),
        ("", 100),
    ],
)
def test_default_power_limits_are_cautious(model, watts):
    assert read().busy_watts(model) == watts


def test_the_webhook_stays_out_of_tracebacks():
    assert "s3cret" not in repr(read(**ON, IDLE_WEBHOOK="https://chat.example.org/s3cret"))
