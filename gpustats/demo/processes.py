"""Child processes that never outlive the demo."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import requests

from gpustats.lib.errors import UserError

# All that a child takes from the user's environment, so that none of their settings reaches it.
INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def last_line(self) -> str:
        return self.log.read_text(errors="replace").strip().rpartition("\n")[2]

    def failure(self) -> UserError:
        reason = self.last_line().rstrip(".") or f"exit status {self.process.returncode}"
        return UserError(f"The demo's {self.name} stopped ({reason})", f"its log is {self.log}")

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self.failure()


@contextlib.contextmanager
def started(name: str, command: list[str], folder: Path, settings: dict[str, str]) -> Iterator[Child]:
    """Runs a command in `folder`, in a session of its own so that Ctrl-C reaches only the demo."""
    log = folder / f"{name.lower()}.log"
    inherited = {key: os.environ[key] for key in INHERITED_VARIABLES if key in os.environ}
    environment = inherited | {"TZ": "UTC"} | settings
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=_end_with_parent(),
        )
    try:
        yield Child(name, process, log)
    finally:
        _stop(process)


def _end_with_parent() -> Callable[[], object] | None:
    """Returns the call that makes a child end with the demo, even one ended by SIGKILL. Only Linux has it."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # whatever it left behind
    process.wait()


def direct_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy can't reach our loopback ports
    return session


def answers(url: str) -> bool:
    try:
        with direct_session() as session:
            return session.get(url, timeout=5).ok
    except requests.RequestException:
        return False
