"""The tools on the server and on a login node, which has no database and nowhere to write."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time

import pytest

from gpustats.terminal import stats
from gpustats.terminal.job import sparkline
from gpustats.terminal.source import Source, Unavailable
from tests.support.cluster import Device, Run, publish
from tests.support.product import HOUR, PROGRAM, installed, iso
from tests.support.running import running_jobs
from tests.support.services import free_port, prometheus, write

START = int(time.time()) // HOUR * HOUR - 4 * HOUR
NAME = "[red]:smile:\x1b[2J" + "x" * 200


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    devices = [Device("g009", index, "dev") for index in range(2)]
    past = publish([Run("90", devices, START, START + 2 * HOUR, lambda gpu, t: [90, 0][gpu])])
    since, records = iso(time.time() - 1800)[:-1], tmp_path_factory.mktemp("sacct") / "jobs"
    end = iso(START + 2 * HOUR)[:-1]
    records.write_text(
        "JobID|JobIDRaw|Cluster|User|Account|JobName|State|Start|End|Elapsed|NodeList|AllocTRES\n"
        f"88_2|90|dev|ana|=physics|{NAME}|COMPLETED|{iso(START)[:-1]}|{end}|02:00:00|g009|gres/gpu=2\n"
        f"101|101|dev|bo|vision|{NAME}|RUNNING|{since}|Unknown|00:30:00|g001|gres/gpu=2\n"
        f"105|105|dev|cy|vision|dark|RUNNING|{since}|Unknown|00:30:00|g005|gres/gpu=1\n"
    )
    with prometheus() as url, installed(url) as product:
        write(url, past + running_jobs())
        product.run("import-jobs", str(records))
        product.backfill(START, START + 2 * HOUR)
        product.run("capture")
        with product.serving():
            yield product


@pytest.fixture
def login(product, tmp_path):
    env = {"HOME": "/dev/null", "TZ": "UTC", "GPUSTATS_URL": product.url, "GPUSTATS_TOKEN": product.token}

    def attempt(*arguments, **settings):
        return subprocess.run([PROGRAM, *arguments], env=env | settings, cwd=tmp_path, capture_output=True, text=True)

    attempt.env = env
    return attempt


def rows(output):
    return {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}


@pytest.mark.parametrize(
    "command",
    ["stats 101", "stats --json", "job 88_2", "job 90 --json", "usage --by job", "usage --csv", "usage --json"],
)
def test_the_server_and_a_login_node_print_the_same_plain_text(product, login, command):
    remote = login(*command.split(), FORCE_COLOR="1", COLUMNS="30")
    assert (remote.stderr, remote.stdout) == ("", product.run(*command.split()))
    assert "\x1b" not in remote.stdout and "…" not in remote.stdout


def test_stats_lists_each_running_job_and_leaves_the_unknown_unknown(login):
    listed = rows(login("stats", "--cluster", "dev").stdout)
    assert list(listed)[2:] == ["101", "102", "103", "105"]
    assert listed["101"][:6] == ["bo", "vision", "2", "72.5%", "45.0%", "72.5%"]
    assert listed["101"][-1] == NAME.replace("\x1b", r"\x1b")
    assert listed["105"][:6] == ["cy", "vision", "1", "-", "-", "-"]
    lines = login("stats", "101").stdout.splitlines()
    assert [line.split()[:4] for line in lines[2:]] == [
        ["g001", "2", "70.0%", "45.0%"],
        ["g001", "10", "75.0%", "45.0%"],
    ]


def test_stats_falls_back_on_stored_values_and_says_so(product):
    output = product.run("stats", "--cluster", "dev", PROMETHEUS_URL=f"http://127.0.0.1:{free_port()}")
    assert "Prometheus gave no figures" in output and rows(output)["101"][3] == "72.5%"


def test_a_job_shows_totals_a_sparkline_for_each_gpu_and_findings(product, login):
    output, detail = login("job", "88_2").stdout, json.loads(login("job", "88_2", "--json").stdout)
    assert detail == product.get(f"/api/v1/jobs/{detail['id']}")
    assert rows(output)["Grade"] == ["E"] and rows(output)["GPU-hours"][:2] == ["4.00", "allocated,"]
    assert [line.split()[-1] for line in output.splitlines() if line.startswith("g009")] == ["█" * 40, "_" * 40]
    (finding,) = detail["findings"]
    assert all(text in output for text in ("unused-gpus", finding["message"], finding["advice"]))
    assert "8" * 40 in login("job", "90", PYTHONIOENCODING="ascii").stdout


def test_usage_keeps_to_its_range_and_its_csv_is_the_apis(product, login):
    span = ["--from", iso(START), "--to", iso(START + HOUR)]
    assert rows(login("usage", "--by", "user", *span).stdout)["ana"][:2] == ["1", "2.00"]
    assert login("usage", "--csv", *span).stdout.splitlines()[1].startswith("'=physics,1,")


def test_a_user_sees_only_their_own_jobs(product, login):
    token = product.new_token("bo", "user")
    assert [job["jobId"] for job in json.loads(login("stats", "--json", GPUSTATS_TOKEN=token).stdout)["results"]] == [
        "101"
    ]
    assert "No GPU job 90" in login("job", "90", GPUSTATS_TOKEN=token).stderr
    assert product.request("/api/v1/running", headers={})[0] == 401


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("job 103", "in the clusters 'dev', 'prod'; choose one with --cluster"),
        ("stats 103", "choose one with --cluster"),
        ("job 12x", "not a job id"),
        ("job 5", "No GPU job 5"),
        ("stats 90", "try `gpustats job 90`"),
        ("usage --by colour", "not a valid choice"),
        ("usage --from soon", "'soon' is not a time"),
        ("usage --csv --json", "give one"),
        ("job", "required: JOB"),
    ],
)
def test_a_mistake_is_the_same_sentence_both_ways(product, login, command, said):
    local, remote = product.attempt(*command.split()), login(*command.split())
    assert (local.returncode, local.stdout, local.stderr) == (remote.returncode, remote.stdout, remote.stderr)
    assert remote.returncode == 1 and said in remote.stderr and remote.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"GPUSTATS_TOKEN": ""}, "needs a token"),
        ({"GPUSTATS_TOKEN": "gst_wrong"}, "unknown, expired or revoked; ask an admin for another GPUSTATS_TOKEN"),
        ({"GPUSTATS_TOKEN": "a\nb"}, "one line of ASCII"),
        ({"GPUSTATS_URL": ""}, "set GPUSTATS_URL, or give --url"),
        ({"GPUSTATS_URL": "", "GPUSTATS_TOKEN": ""}, "no database here"),
        ({"GPUSTATS_URL": "hpc"}, "GPUSTATS_URL is not valid"),
    ],
)
def test_a_login_node_says_which_setting_is_wrong(login, settings, said):
    done = login("stats", **settings)
    assert done.returncode == 1 and said in done.stderr and done.stderr.count("\n") == 1


def test_url_overrides_the_setting_and_a_wrong_one_is_named(product, login):
    assert login("stats", "--url", product.url + "/", GPUSTATS_URL="").returncode == 0
    assert "cannot be reached" in login("stats", "--url", f"http://127.0.0.1:{free_port()}").stderr
    assert "not as gpustats does" in login("stats", "--url", product.env["PROMETHEUS_URL"]).stderr


@pytest.mark.skipif(os.geteuid(), reason="needs root, to give a file away")
def test_another_users_dot_env_does_not_get_the_token(product, login, tmp_path):
    (tmp_path / ".env").write_text(f"GPUSTATS_URL={product.url}\n")
    assert login("stats", GPUSTATS_URL="").returncode == 0
    os.chown(tmp_path / ".env", 1, 1)
    assert "another user's .env" in login("stats", GPUSTATS_URL="").stderr


def test_watching_fits_the_terminal_and_ctrl_c_restores_it(login, tmp_path):
    reader, terminal = pty.openpty()
    env = login.env | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen(
        [PROGRAM, "stats", "--watch"], env=env, cwd=tmp_path, stdout=terminal, stderr=terminal
    ) as one:
        os.close(terminal)
        seen = b""
        while seen.count(b"dark") < 2:
            seen += os.read(reader, 65_536)
        one.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # the terminal closes
            while more := os.read(reader, 65_536):
                seen += more
    os.close(reader)
    assert one.returncode == 130 and b"\x1b[?1049l" in seen and b"Traceback" not in seen
    assert b"72.5%" in seen and b"[red]:" in seen and b"\x1b[2J" not in seen


def test_watching_outlasts_an_outage(monkeypatch, capsys):
    replies = [b'{"results": []}', Unavailable("It is away."), b'{"results": []}', KeyboardInterrupt()]

    class Flaky(Source):
        def body(self, route, query):
            if isinstance(reply := replies.pop(0), BaseException):
                raise reply
            return reply

    monkeypatch.setattr(stats, "REFRESH_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        stats.run(Flaky(), {"job": None, "cluster": None, "watch": True, "json": True})
    assert capsys.readouterr() == ('{"results": []}\n' * 2, "It is away.\n")


def test_a_sparkline_tells_unmeasured_from_idle():
    assert sparkline([None, None, 0, 0.5, None, 5, 40, 60, 100, 100], 5) == "·_▁▄█"
    assert sparkline([], 5) == ""


def test_usage_keeps_to_one_user_or_account(product, login):
    def users(*options):
        command = ["usage", "--by", "user", "--json", *options]
        keys = {row["key"] for row in json.loads(login(*command).stdout)["results"]}
        assert keys == {row["key"] for row in json.loads(product.run(*command))["results"]}
        return keys

    assert users("--user", "ana") == {"ana"}
    assert users("--account", "vision") == {"bo", "cy"}
    assert (
        "No GPU time from the start to now, of ana, in vision."
        in login("usage", "--user=ana", "--account=vision").stdout
    )
