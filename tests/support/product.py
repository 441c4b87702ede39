"""Drives an installed gpustats from outside: its command line and its HTTP API."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from tests.support.services import LOCAL, SHARED, database, free_port, running

PROGRAM = str(Path(sys.executable).with_name("gpustats"))
MIDNIGHT = int(time.time()) // 86_400 * 86_400 - 2 * 86_400  # two days ago, UTC
HOUR = 3600
DATABASE_URL = "SLURM_JOB_METRICS_DATABASE_URL"


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Product:
    def __init__(self, folder: str, settings: dict[str, str], token: str = "") -> None:
        """Migrates and makes an admin's token, unless it is given the token of a database that is ready."""
        self.folder, self.url = folder, ""
        self.env = {"PATH": os.environ["PATH"], "HOME": folder, "TZ": "UTC", "GPUSTATS_DATA_DIR": folder} | settings
        if not token:
            self.run("migrate")
        self.token = token or self.new_token("tests", "admin")

    def attempt(self, *arguments: str, **settings: str) -> subprocess.CompletedProcess:
        options = {"env": self.env | settings, "cwd": self.folder, "stdin": subprocess.DEVNULL}
        return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=900, **options)

    def run(self, *arguments: str, **settings: str) -> str:
        done = self.attempt(*arguments, **settings)
        assert done.returncode == 0, f"gpustats {arguments[0]} failed: {done.stderr[-600:]}"
        return done.stdout

    def new_token(self, name: str, role: str) -> str:
        return self.run("token", "create", name, "--role", role).strip()

    def backfill(self, start: float, end: float, **settings: str) -> None:
        self.run("backfill", "--from", iso(start), "--to", iso(end), **settings)

    @contextlib.contextmanager
    def serving(self, capture: bool = False, **settings: str) -> Iterator[None]:
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [PROGRAM, "serve", "--bind", address, *([] if capture else ["--no-capture"])]
        with running(command, f"{self.url}/healthz", env=self.env | settings, cwd=self.folder):
            yield

    def request(self, path: str, headers: dict[str, str] | None = None, post: bool = False) -> tuple[int, Any]:
        """Returns the HTTP status and the body, decoded if it is JSON. Signs in as admin by default."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        request = urllib.request.Request(urllib.parse.urljoin(self.url, path), b"" if post else None, headers)
        try:
            reply = LOCAL.open(request, timeout=120)
        except urllib.error.HTTPError as error:
            reply = error
        body = reply.read().decode()
        return reply.status, json.loads(body) if "json" in reply.headers.get("Content-Type", "") else body

    def get(self, path: str) -> Any:
        status, body = self.request(path)
        assert status == 200, f"{path} answered {status}: {str(body)[:300]}"
        return body

    def jobs(self, **filters: str) -> list[dict]:
        found, page = [], "/api/v1/jobs?" + urllib.parse.urlencode({"limit": 1000} | filters)
        while page:
            body = self.get(page)
            found, page = found + body["results"], body["next"]
        return found

    def job(self, job_id: str, **filters: str) -> dict:
        """One job, with its totals beside its other fields."""
        found = self.jobs(job_id=job_id, **filters)
        assert len(found) == 1, f"job {job_id}: {len(found)} records, expected 1"
        return found[0] | found[0]["totals"]


@contextlib.contextmanager
def installed(prometheus_url: str = "", engine: str = "sqlite", **settings: str) -> Iterator[Product]:
    """A fresh, migrated installation, on "sqlite" or "postgres", or on the database that the settings name."""
    if prometheus_url:
        settings["PROMETHEUS_URL"] = prometheus_url
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if DATABASE_URL in settings or "GPUSTATS_DATA_DIR" in settings:
            yield Product(folder, settings)
            return
        template = _template(engine)
        shutil.copytree(template.folder, folder, dirs_exist_ok=True)
        if engine == "postgres":
            settings[DATABASE_URL] = stack.enter_context(database(copy_of=template.env[DATABASE_URL]))
        yield Product(folder, settings, template.token)


@cache
def _template(engine: str) -> Product:
    """The installation that the others are copies of, since migrating takes seconds."""
    settings = {DATABASE_URL: SHARED.enter_context(database())} if engine == "postgres" else {}
    return Product(SHARED.enter_context(tempfile.TemporaryDirectory()), settings)


def expect(actual: dict, **expected: Any) -> None:
    """A tuple is a value and how far from it the answer may be; anything else must be equal."""
    for name, want in expected.items():
        got = actual.get(name, "(missing)")
        if isinstance(want, tuple):
            holds = isinstance(got, int | float) and abs(got - want[0]) <= want[1]
            assert holds, f"{name} is {got}, expected {want[0]:.4g} +/- {want[1]:.2g}"
        else:
            assert got == want, f"{name} is {got!r}, expected {want!r}"
