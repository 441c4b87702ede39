"""The pinned requirements, and the wheel as a user installs it."""

import os
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.services import LOCAL, free_port, running

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def listed(file):
    lines = [line.split("#")[0].strip() for line in (ROOT / file).read_text().splitlines()]
    return [Requirement(line) for line in lines if line and line != "-r requirements.txt"]


def pins(*files):
    """Versions by name, of the pins that apply to this Python."""
    return {
        canonicalize_name(one.name): next(iter(one.specifier)).version
        for file in files
        for one in listed(file)
        if not one.marker or one.marker.evaluate()
    }


def closure(requirements):
    """The requirements, and all that the installed packages need in turn."""
    found, pending = set(), list(requirements)
    while pending:
        one = pending.pop()
        if one not in found:
            found.add(one)
            for need in map(Requirement, metadata.requires(one.name) or []):
                if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ["", *one.extras]):
                    pending.append(need)
    return found


def unmet(requirements, pinned):
    return [
        f"{one} (installed: {metadata.version(one.name)})"
        for one in requirements
        if not (version := pinned.get(canonicalize_name(one.name))) or not one.specifier.contains(version, True)
    ]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("file", ["requirements.txt", "requirements-dev.txt"])
def test_every_requirement_is_one_exact_version(file):
    assert [str(one) for one in listed(file) if [part.operator for part in one.specifier] != ["=="]] == []


def test_runtime_pins_are_exactly_what_the_project_needs():
    needed, pinned = closure(map(Requirement, PROJECT["dependencies"])), pins("requirements.txt")
    assert unmet(needed, pinned) == []
    spare = set(pinned) - {canonicalize_name(one.name) for one in needed}
    assert spare <= {"typing-extensions"}  # needed up to Python 3.12


def test_development_pins_are_complete():
    tools = map(Requirement, pins("requirements-dev.txt"))
    assert unmet(closure(tools), pins("requirements.txt", "requirements-dev.txt")) == []


@pytest.fixture(scope="module")
def clean_venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # By way of the source archive, so that a file missing from either shows.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    venv.create(folder / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "requirements.txt", *folder.glob("*.whl"))
    return folder / "venv"


def test_wheel_serves_outside_the_checkout(clean_venv, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [clean_venv / "bin/gpustats", "serve", "--bind", address]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    with running(command, f"http://{address}/healthz", env=env, cwd=tmp_path):
        assert LOCAL.open(f"http://{address}/healthz").status == 200


def test_wheel_carries_the_rules_and_the_capture_script(clean_venv):
    (bundled,) = clean_venv.glob("lib/python*/site-packages/gpustats/bundled/infra")
    assert (bundled / "gpu_utilization.yml").read_text() == (ROOT / "infra/gpu_utilization.yml").read_text()
    assert os.access(bundled / "capture-gpu-metrics.sh", os.X_OK)


def export(clean_venv, home, *arguments):
    command = [clean_venv / "bin/gpustats", "export-files", *arguments]
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=home)


def test_wheel_writes_out_the_hooks_and_the_rules(clean_venv, tmp_path):
    def contents(top):
        files = [path for name in ("slurm_hooks", "infra") for path in (top / name).rglob("*") if path.is_file()]
        return {str(path.relative_to(top)): (path.read_bytes(), os.access(path, os.X_OK)) for path in files}

    assert export(clean_venv, tmp_path, "out").returncode == 0
    assert contents(tmp_path / "out") == contents(ROOT)
    assert (tmp_path / "out/slurm_hooks/prolog.sh").stat().st_mode & 0o777 == 0o755
    assert "--log-only" in run(tmp_path / "out/slurm_hooks/install.sh", "--help")


def test_export_keeps_a_changed_file_unless_told_to_overwrite(clean_venv, tmp_path):
    settings, rules = tmp_path / "out/slurm_hooks/hooks.conf", tmp_path / "out/infra/gpu_utilization.yml"
    assert [export(clean_venv, tmp_path, "out").returncode for _ in range(2)] == [0, 0]
    settings.write_text("GPUSTATS_GPU_ORDER=minor\n")
    rules.unlink()

    refused = export(clean_venv, tmp_path, "out")
    assert refused.returncode == 1
    assert "out/slurm_hooks/hooks.conf" in refused.stderr and "--overwrite" in refused.stderr
    assert settings.read_text() == "GPUSTATS_GPU_ORDER=minor\n" and not rules.exists()

    assert export(clean_venv, tmp_path, "out", "--overwrite").returncode == 0
    assert settings.read_text() == (ROOT / "slurm_hooks/hooks.conf").read_text()


def test_export_onto_a_file_fails_in_one_sentence(clean_venv, tmp_path):
    (tmp_path / "out").touch()
    refused = export(clean_venv, tmp_path, "out")
    assert refused.returncode == 1 and "Not a directory" in refused.stderr and refused.stderr.count("\n") == 1
