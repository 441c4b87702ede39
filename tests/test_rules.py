"""The recording rules, under Prometheus's own test runner."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", ROOT / "infra/gpu_utilization.yml")


@pytest.mark.parametrize("cases", sorted(ROOT.glob("tests/rules/*.yml")), ids=lambda path: path.stem)
def test_rules_give_the_right_figures(cases):
    promtool("test", "rules", cases)
