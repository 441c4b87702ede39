"""Starts real Prometheus, VictoriaMetrics, PostgreSQL and Redis servers on loopback, in scratch folders."""

from __future__ import annotations

import atexit
import contextlib
import glob
import itertools
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from tests.support.cluster import Series, in_time_order

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SWITCHES: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {}  # by URL: how to stop, and to start
_DATABASE_NAMES = (f"test{number}" for number in itertools.count())

SHARED = contextlib.ExitStack()  # servers and folders that last as long as this process
atexit.register(SHARED.close)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command: list[str], ready_url: str, **options: object) -> Iterator[subprocess.Popen]:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + 60
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start: {log.read()[-1500:]}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(url: str) -> bool:
    try:
        return LOCAL.open(url, timeout=2).status == 200
    except OSError:
        return False


@contextlib.contextmanager
def down(url: str) -> Iterator[None]:
    """Stops a Prometheus, PostgreSQL or Redis from this module, and afterwards starts it again on its port and data."""
    stop, start = _SWITCHES[url]
    stop()
    try:
        yield
    finally:
        start()


@contextlib.contextmanager
def _restartable(url: str, server: Callable[[], contextlib.AbstractContextManager]) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(server())
        _SWITCHES[url] = stack.close, lambda: stack.enter_context(server())
        yield url


@contextlib.contextmanager
def prometheus(*flags: str, rules: str = "groups: []") -> Iterator[str]:
    """Yields the URL of a Prometheus that accepts `write`."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"127.0.0.1:{free_port()}"
        config = Path(folder, "prometheus.yml")
        config.write_text("global: {evaluation_interval: 2s}\nrule_files: [rules.yml]\n")
        Path(folder, "rules.yml").write_text(rules)
        command = [
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={folder}/data",
            "--storage.tsdb.retention.time=10y",
            "--web.enable-remote-write-receiver",
            f"--web.listen-address={address}",
            *flags,
        ]
        with _restartable(f"http://{address}", lambda: running(command, f"http://{address}/-/ready")) as url:
            yield url


@contextlib.contextmanager
def victoria_metrics() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        address = f"127.0.0.1:{free_port()}"
        command = ["victoria-metrics", f"-storageDataPath={folder}", "-retentionPeriod=10y"]
        with running([*command, f"-httpListenAddr={address}"], f"http://{address}/health"):
            yield f"http://{address}"


@contextlib.contextmanager
def postgres(*settings: str) -> Iterator[str]:
    """Yields the URL of an empty database on a server of its own. `database` is quicker, where a shared one will do."""
    programs = Path(shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))).parent
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "postgres")

        def call(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder, **owner)

        @contextlib.contextmanager
        def server() -> Iterator[None]:
            options = [f"-p {port} -h 127.0.0.1 -k {folder}", *(f"-c {setting}" for setting in settings)]
            call("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", " ".join(options))
            try:
                yield
            finally:
                call("pg_ctl", "stop", "-m", "immediate")

        port = free_port()
        call("initdb", "-A", "trust", "-U", "gpustats", "-E", "UTF8", "--no-sync")
        with _restartable(f"postgres://gpustats@127.0.0.1:{port}/postgres", server) as url:
            yield url


@cache
def shared_postgres() -> str:
    """The URL of this process's PostgreSQL, which starts on first use."""
    return SHARED.enter_context(postgres())


@contextlib.contextmanager
def database(copy_of: str = "") -> Iterator[str]:
    """Yields the URL of a new database on the shared PostgreSQL: empty, or a copy of the one at that URL."""
    server, name = shared_postgres(), next(_DATABASE_NAMES)
    template = copy_of.rpartition("/")[2] or "template0"
    sql(server, f"CREATE DATABASE {name} TEMPLATE {template}")
    url = f"{server.rpartition('/')[0]}/{name}"
    _SWITCHES[url] = _SWITCHES[server]
    try:
        yield url
    finally:
        sql(server, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextlib.contextmanager
def redis() -> Iterator[str]:
    """Yields the URL of an empty Redis."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]

    @contextlib.contextmanager
    def server() -> Iterator[None]:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as one:
            try:
                wait_until(lambda: listens(port), "Redis listens")
                yield
            finally:
                one.terminate()

    with tempfile.TemporaryDirectory() as folder, _restartable(f"redis://127.0.0.1:{port}/0", server) as url:
        yield url


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def sql(url: str, statement: str) -> str:
    command = ["psql", url, "-XAtq", "-v", "ON_ERROR_STOP=1"]
    done = subprocess.run(command, input=statement, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout.strip()


def write(url: str, series: list[Series]) -> None:
    """Stores samples through the remote-write protocol, which also carries staleness markers."""
    for batch in in_time_order(series):
        for first in range(0, len(batch), 2000):
            body = b"".join(_field(1, _encode(one)) for one in batch[first : first + 2000])
            snappy = _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body  # one literal
            headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
            try:
                LOCAL.open(urllib.request.Request(f"{url}/api/v1/write", snappy, headers))
            except urllib.error.HTTPError as error:
                raise RuntimeError(error.read().decode()) from None


def write_to_victoria(url: str, series: list[Series]) -> None:
    """VictoriaMetrics makes samples searchable some time after it takes them, so a last one is waited for."""
    write(url, series)
    LOCAL.open(f"{url}/internal/force_flush")
    last = {"__name__": f"written_{time.time_ns()}"}, [(time.time() - 120, 1.0)]
    write(url, [last])

    def is_searchable() -> bool:
        LOCAL.open(f"{url}/internal/force_flush")
        return b"values" in LOCAL.open(f"{url}/api/v1/query?nocache=1&query={last[0]['__name__']}[1h]").read()

    wait_until(is_searchable, "the samples are searchable")


def _encode(series: Series) -> bytes:
    labels, samples = series
    head = b"".join(_label(name, value) for name, value in sorted(labels.items()))
    return head + b"".join(b"\x12\x10\x09" + struct.pack("<d", value) + _stamp(t) for t, value in samples)


@lru_cache(maxsize=100_000)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


@lru_cache(maxsize=200_000)
def _stamp(seconds: float) -> bytes:
    return b"\x10" + _varint(round(seconds * 1000))  # six bytes from 1971 to 2109


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])
