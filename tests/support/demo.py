"""Starts `gpustats demo` as a user would, and reads what it prints."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.product import PROGRAM
from tests.support.services import LOCAL, free_port


@dataclass
class Demo:
    url: str
    output: str
    process: subprocess.Popen
    folder: Path  # the user's data folder; the demo's own is `demo` inside it

    def printed(self, pattern: str) -> str:
        return re.search(pattern, self.output)[1]

    @property
    def token(self) -> str:
        return self.printed(r"Bearer ([^']+)")

    @property
    def password(self) -> str:
        return self.printed(r"with the password (\S+)")

    @property
    def prometheus_url(self) -> str:
        return self.printed(r"Prometheus is at (\S+)")

    def get(self, path: str) -> Any:
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        return json.load(LOCAL.open(request, timeout=120))


def options(folder: str | Path, **settings: str) -> dict[str, Any]:
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GPUSTATS_DATA_DIR": str(folder)} | settings
    return {"env": env, "cwd": folder, "stdin": subprocess.DEVNULL, "text": True}


@contextlib.contextmanager
def demo(hours: int = 3, folder: str | Path | None = None, **settings: str) -> Iterator[Demo]:
    """Yields a demo that is ready for requests, on a free port. Twelve hours hold a whole job of every kind."""
    with contextlib.ExitStack() as stack:
        folder = Path(folder or stack.enter_context(tempfile.TemporaryDirectory()))
        address = f"127.0.0.1:{free_port()}"
        command = [PROGRAM, "demo", "--bind", address, "--hours", str(hours)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = stack.enter_context(subprocess.Popen(command, **pipes, **options(folder, **settings)))
        stack.callback(process.terminate)
        output = ""
        while "Ctrl-C" not in output:
            line = process.stdout.readline()
            assert line, f"the demo ended before it was ready: {output[-1500:]}"
            output += line
        yield Demo(f"http://{address}", output, process, folder)
