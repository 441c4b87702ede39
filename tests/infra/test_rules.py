"""The recording rules, under Prometheus's own test runner."""

import json
import subprocess
from pathlib import Path

import pytest

from gpustats.accounting.fractions import PARTITIONS_BY_MODE, card_fraction
from gpustats.accounting.gpu_models import MODELS

ROOT = Path(__file__).parents[2]


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", ROOT / "infra/gpu_utilization.yml")


@pytest.mark.parametrize("cases", sorted(ROOT.glob("tests/rules/*.yml")), ids=lambda path: path.stem)
def test_rules_give_the_right_figures(cases):
    promtool("test", "rules", cases)


def devices_of_every_model():
    """A series for each profile of each model, with the fraction that the code gives it."""
    for model in MODELS:
        for profile in sorted(model.mig_profiles):
            labels = f'GPU_I_ID="1", GPU_I_PROFILE="{profile}", modelName="NVIDIA {model.name}"'
            yield f'DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{labels}, hpc_job="JOB"}}', card_fraction(profile, model.name)
        for mode in PARTITIONS_BY_MODE if model.is_amd and model.slices else ():
            labels = f'gpu_partition_id="0", gpu_compute_partition_type="{mode}", card_series="AMD {model.name}"'
            yield f'gpu_gfx_activity{{{labels}, job_id="JOB"}}', card_fraction(mode, model.name)


def test_the_rules_give_every_model_the_slices_of_the_table(tmp_path):
    inputs, expected = [], []
    for job_id, (series, fraction) in enumerate(devices_of_every_model(), 1):
        inputs.append({"series": series.replace("JOB", str(job_id)), "values": "1"})
        expected.append({"labels": f'{{hpc_job="{job_id}"}}', "value": fraction})
    check = {"expr": "max by (hpc_job) (gpustats:device:fraction)", "exp_samples": expected}
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    path = tmp_path / "models.yml"
    path.write_text(json.dumps({"rule_files": [str(ROOT / "infra/gpu_utilization.yml")], "tests": [case]}))
    promtool("test", "rules", path)
