"""The rules of `make test-fast`, on a small suite of their own."""

import subprocess
import sys
from pathlib import Path

SUITE = """
import subprocess, time
import pytest
from tests.support import fast

@pytest.fixture(scope="module")
def server():
    subprocess.run(["true"])

def test_quick(): pass
def test_starts_a_program(): subprocess.run(["true"])
def test_first_with_the_fixture(server): pass
def test_second_with_the_fixture(server): pass

@pytest.mark.slow
def test_marked(): pass

def test_unmarked(monkeypatch):
    later = time.process_time() + fast.TEST_LIMIT_CPU_SECONDS + 1
    monkeypatch.setattr(time, "process_time", lambda: later)
"""


def test_only_quick_in_process_tests_pass(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--fast", "-v"]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    for outcome in [
        "test_quick PASSED",
        "test_starts_a_program SKIPPED (starts true)",
        "test_first_with_the_fixture SKIPPED (starts true)",
        "test_second_with_the_fixture SKIPPED (starts true)",
        "test_marked SKIPPED (marked slow)",
        "test_unmarked FAILED",
        "mark it with @pytest.mark.slow",
    ]:
        assert outcome in output
