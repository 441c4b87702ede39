"""The cron script, against the real service."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.cluster import Device, Run, publish
from tests.support.product import installed
from tests.support.services import prometheus, write

SCRIPT = Path(__file__).parents[2] / "infra/capture-gpu-metrics.sh"
TOKEN = 's3cret "quoted" \\n $HOME & more'


def capture(*arguments, token=TOKEN, **variables):
    env = {"PATH": os.environ["PATH"], "GPU_METRICS_CAPTURE_TOKEN": token} | variables
    return subprocess.run([SCRIPT, *arguments], env=env, capture_output=True, text=True)


def assert_fails(done, cause):
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and done.stderr.count("\n") == 1


@pytest.fixture(scope="module")
def source():
    with prometheus() as url:
        now = time.time()
        write(url, publish([Run("7", [Device("g001", 0)], now - 1800, now - 600, 80)]))
        yield url


@pytest.fixture(scope="module")
def product(source):
    with installed(source, GPU_METRICS_CAPTURE_TOKEN=TOKEN) as product, product.serving():
        yield product


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_captures_quietly_and_takes_the_rate_limit_as_success(product):
    for address in (product.url, f"{product.url}/", f"{product.url}/api/gpu"):
        done = capture(address)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert product.job("7")["avgUtilization"] == 80


def test_white_space_around_the_token_is_ignored(product):
    assert capture(product.url, token=f" {TOKEN}\r\n").returncode == 0


def test_loopback_is_not_sent_through_a_proxy(product, closed_port):
    assert capture(product.url, http_proxy=closed_port).returncode == 0


def test_token_is_not_among_the_arguments_of_curl(product, tmp_path):
    spy = tmp_path / "curl"
    spy.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\nexec {shutil.which("curl")} "$@"\n')
    spy.chmod(0o755)
    assert capture(product.url, PATH=f"{tmp_path}:{os.environ['PATH']}").returncode == 0
    arguments = (tmp_path / "arguments").read_text()
    assert product.url in arguments and "s3cret" not in arguments


@pytest.mark.parametrize("token", ["wrong", "", "two\nlines"])
def test_bad_token_names_the_setting(product, token):
    assert_fails(capture(product.url, token=token), "GPU_METRICS_CAPTURE_TOKEN")


def test_service_that_is_down_is_named(closed_port):
    assert_fails(capture(closed_port), f"no answer from {closed_port}/api/gpu")


def test_another_server_is_not_taken_for_the_service(source):
    assert_fails(capture(source), "not as gpustats does")


def test_argument_that_is_no_address_is_refused():
    assert_fails(capture("--help"), "give the service's address")


def test_failed_capture_shows_the_reason(closed_port):
    with installed(closed_port, GPU_METRICS_CAPTURE_TOKEN=TOKEN) as product, product.serving():
        done = capture(product.url)
    assert_fails(done, "answered 503")
    assert "Prometheus" in done.stderr
