"""The service, run through its commands as at any site, with the demo's settings and none of the user's."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gpustats.demo.processes import Child, answers, started
from gpustats.demo.prometheus import Prometheus

BANNER = "Simulated cluster: none of these jobs, users or GPUs is real"


class Service:
    """Runs gpustats's commands, and keeps Prometheus fed while it waits for them."""

    def __init__(self, folder: Path, prometheus: Prometheus, slurm_settings: dict[str, str]) -> None:
        self.folder = folder
        self.prometheus = prometheus
        self.settings = slurm_settings | {
            "GPUSTATS_DATA_DIR": str(folder),
            "GPUSTATS_BANNER": BANNER,
            "GPUSTATS_GRES_FRACTIONS": "shard=1/4",
            "GPUSTATS_PRICE_PER_KWH": "0.18",
            "GPUSTATS_CO2_KG_PER_KWH": "0.25",
            "PROMETHEUS_URL": prometheus.url,
        }

    def run(self, *arguments: str, check: bool = True) -> str:
        """Runs a command to its end, and returns the last line that it printed."""
        with self._start(*arguments) as child:
            while child.process.poll() is None:
                self._pause()
        if check and child.process.returncode:
            raise child.failure()
        return child.last_line()

    def new_token(self, name: str, role: str) -> str:
        self.run("token", "revoke", name, check=False)  # the last run's, if there was one
        token = self.run("token", "create", name, "--role", role)
        (self.folder / "token.log").unlink()  # it holds the token
        return token

    def new_password(self) -> str:
        password = self._run_python("from gpustats.demo import accounts; accounts.renew()")
        (self.folder / "shell.log").unlink()  # it holds the password
        return password

    def set_up_billing(self) -> None:
        self._run_python("from gpustats.demo import billing; billing.set_up()")

    @contextlib.contextmanager
    def serving(self, bind: str, url: str) -> Iterator[Child]:
        with self._start("serve", "--bind", bind) as server:
            while not answers(f"{url}/healthz"):
                server.check()
                self._pause()
            yield server

    def watch(self, server: Child) -> None:
        """Waits for ever, and raises if the server or Prometheus stops."""
        while True:
            server.check()
            self._pause(1)

    def _run_python(self, code: str) -> str:
        return self.run("shell", "--no-imports", "--command", code)

    def _start(self, *arguments: str) -> contextlib.AbstractContextManager[Child]:
        return started(arguments[0], [sys.executable, "-m", "gpustats", *arguments], self.folder, self.settings)

    def _pause(self, seconds: float = 0.05) -> None:
        self.prometheus.keep_up()
        time.sleep(seconds)
