"""The demo's own Prometheus, and the feed of simulated samples into it."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import requests

from gpustats.config.paths import bundled
from gpustats.demo import remote_write
from gpustats.demo.processes import Child, answers, direct_session, started
from gpustats.demo.simulation import samples
from gpustats.lib.errors import UserError

LONGEST_FEED_SECONDS = 3000  # Prometheus refuses a sample that is over an hour behind its newest
RULE_FILES = ["gpu_utilization.yml", "alerts.yml"]
SCRATCH_ALERT = {
    "alert": "ScratchAlmostFull",
    "expr": "node_filesystem_avail_bytes / node_filesystem_size_bytes < 0.05",
    "labels": {"severity": "warning"},
    "annotations": {"summary": "{{ $labels.mountpoint }} on {{ $labels.instance }} has under 5% free"},
}


class Prometheus:
    def __init__(self, child: Child, url: str, folder: Path, since: float) -> None:
        self.child = child
        self.url = url
        self.folder = folder
        self.fed_until = since

    def load_history(self) -> None:
        """Feeds the past, and only then loads the rules: their samples at the present would shut the past out."""
        while time.time() - self.fed_until > 5:
            self._feed(min(self.fed_until + LONGEST_FEED_SECONDS, time.time()))
        (self.folder / "alerts.yml").write_text(json.dumps({"groups": [{"name": "demo", "rules": [SCRATCH_ALERT]}]}))
        shutil.copyfile(bundled("infra") / "gpu_utilization.yml", self.folder / "gpu_utilization.yml")
        _configure(self.folder, RULE_FILES)
        self.child.process.send_signal(signal.SIGHUP)

    def scrape(self, url: str, token: str) -> None:
        """Scrapes the service's /metrics from now on, which the Grafana dashboard needs."""
        job = {
            "job_name": "gpustats",
            "scrape_interval": "10s",
            "authorization": {"credentials": token},
            "static_configs": [{"targets": [url.removeprefix("http://")]}],
        }
        _configure(self.folder, RULE_FILES, job)
        self.child.process.send_signal(signal.SIGHUP)

    def keep_up(self) -> None:
        """Feeds what has been scraped since the last call. After a long sleep, the rest stays a gap."""
        self.child.check()
        now = time.time()
        self.fed_until = max(self.fed_until, now - LONGEST_FEED_SECONDS)
        if now - self.fed_until >= 2:
            self._feed(now)

    def _feed(self, until: float) -> None:
        if series := samples(self.fed_until, until):
            self._write(remote_write.encode(series))
        self.fed_until = until

    def _write(self, body: bytes) -> None:
        try:
            with direct_session() as session:
                reply = session.post(f"{self.url}/api/v1/write", body, headers=remote_write.HEADERS, timeout=120)
        except requests.RequestException:
            raise UserError("The demo's Prometheus does not answer", f"its log is {self.child.log}") from None
        if not reply.ok:
            raise UserError(f"The demo's Prometheus refused samples ({reply.text.strip()})", "start the demo again")


def find_program() -> str:
    if program := shutil.which("prometheus"):
        return str(Path(program).absolute())
    raise UserError(
        "The demo needs the program prometheus on PATH",
        "install it with `apt install prometheus`, or from https://prometheus.io/download/",
    )


@contextlib.contextmanager
def running(program: str, folder: Path, since: float) -> Iterator[Prometheus]:
    """Runs an empty Prometheus. The simulation gives the same samples every time, so there is nothing to keep."""
    storage = folder / "prometheus"
    shutil.rmtree(storage, ignore_errors=True)
    _configure(folder, [])
    address = f"127.0.0.1:{_free_port()}"
    command = [
        program,
        "--config.file=prometheus.yml",
        f"--storage.tsdb.path={storage}",
        f"--web.listen-address={address}",
        _receiver_flag(program),
    ]
    try:
        with started("Prometheus", command, folder, {}) as child:
            while not answers(f"http://{address}/-/ready"):
                child.check()
                time.sleep(0.1)
            yield Prometheus(child, f"http://{address}", folder, since)
    finally:
        shutil.rmtree(storage, ignore_errors=True)


def _configure(folder: Path, rule_files: list[str], *scrapes: object) -> None:
    config = {"global": {"evaluation_interval": "5s"}, "rule_files": rule_files, "scrape_configs": scrapes}
    (folder / "prometheus.yml").write_text(json.dumps(config))  # JSON is YAML


def _receiver_flag(program: str) -> str:
    """Returns the flag that turns remote write on. Ubuntu 22.04 ships a Prometheus that needs the older one."""
    usage = subprocess.run([program, "--help"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    if b"enable-remote-write-receiver" in usage:
        return "--web.enable-remote-write-receiver"
    return "--enable-feature=remote-write-receiver"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
