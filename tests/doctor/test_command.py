"""The command as an admin runs it."""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from gpustats.doctor import checks, install
from tests.doctor.conftest import examine, named, on
from tests.support.product import installed
from tests.support.services import free_port, listens, wait_until, write

# A bcrypt hash that no password is known for.
LOCKED = "basic_auth_users: {ana: $2y$04$abcdefghijklmnopqrstuuJ0cU7Yl8kq3Yy0m5eW1cV9pQe6rT2Ky}"


@pytest.fixture(scope="module")
def product(server):
    write(server, on("7"))
    with installed(server) as product:
        yield product


def doctor(product, **settings):
    done = product.attempt("doctor", "--json", **settings)
    reply = json.loads(done.stdout)
    assert done.returncode == (not reply["ok"]) and len(done.stderr.splitlines()) == done.returncode
    return {check["name"]: check for check in reply["checks"]}


def test_warnings_alone_exit_0_and_piped_output_is_plain(product):
    product.run("capture")
    output = product.run("doctor", GPUSTATS_TIMEZONE="UTC", GPUSTATS_TOKEN="x", FORCE_COLOR="1", COLUMNS="40")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[:2] == [
        "warning Settings No such setting, so it is ignored: GPUSTATS_TIMEZONE.",
        "Fix: Rename GPUSTATS_TIMEZONE to GPUSTATS_TIME_ZONE.",
    ]
    assert lines[-1].startswith("ok Capture") and "\x1b" not in output


def test_no_documented_setting_is_taken_for_a_typo():
    manual = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    names = set(re.findall(r"`(GPUSTATS_\w*[A-Z0-9])`", manual))
    assert len(names) > 20 and names - install.known_names() == set()


def test_an_unmigrated_database_is_one_fault(product, tmp_path):
    found = doctor(product, GPUSTATS_DATA_DIR=str(tmp_path))
    assert named(found, "fault") == ["Migrations"] and found["Migrations"]["mend"] == "Run `gpustats migrate`."
    assert found["Capture"]["saw"] == "Waits for Migrations."


def test_a_database_that_is_down_leaves_the_other_checks(product):
    found = doctor(product, SLURM_JOB_METRICS_DATABASE_URL=f"postgres://me:hunter22@127.0.0.1:{free_port()}/db")
    assert named(found, "fault") == ["Database"] and "refused" in found["Database"]["saw"]
    assert found["Job labels"]["state"] == "ok" and "hunter22" not in str(found)


@pytest.mark.parametrize(("url", "said"), [("", "No Prometheus is set"), ("http://127.0.0.1:{}", "Cannot reach")])
def test_no_prometheus_is_one_fault(product, url, said):
    found = doctor(product, PROMETHEUS_URL=url.format(free_port()))
    assert named(found, "fault") == ["Prometheus"] and said in found["Prometheus"]["saw"]
    assert "PROMETHEUS_URL" in found["Prometheus"]["mend"]


def test_a_wrong_password_is_told_and_never_shown(product, tmp_path):
    port = free_port()
    (tmp_path / "web.yml").write_text(LOCKED)
    (tmp_path / "prometheus.yml").write_text("")
    command = ["prometheus", "--web.config.file=web.yml", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen([*command, "--config.file=prometheus.yml"], cwd=tmp_path, stderr=subprocess.DEVNULL) as one:
        try:
            wait_until(lambda: listens(port), "Prometheus listens")
            found = doctor(product, PROMETHEUS_URL=f"http://ana:hunter22@127.0.0.1:{port}")
        finally:
            one.terminate()
    assert "answered 401" in found["Prometheus"]["saw"] and "password" in found["Prometheus"]["mend"]
    assert "hunter22" not in str(found)


def test_a_server_that_hangs_is_given_up_on(settings, transactional_db, monkeypatch):
    monkeypatch.setattr(checks, "CHECK_TIMEOUT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings.PROMETHEUS_URL = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert examine()["Prometheus"]["saw"] == "There was no answer in 2 s."
