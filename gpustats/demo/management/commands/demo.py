import contextlib
import fcntl
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import CommandParser

from gpustats.demo import prometheus, slurmrestd
from gpustats.demo.accounts import LEADER, LED_ACCOUNT
from gpustats.demo.series import SCRAPE_SECONDS
from gpustats.demo.service import BANNER, Service
from gpustats.demo.workload import HOUR, example_run
from gpustats.lib import command
from gpustats.lib.errors import UserError

MOST_HOURS = 14 * 24  # within Prometheus's default retention
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Command(command.Command):
    help = "Run the service on a simulated cluster, until Ctrl-C"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--bind", default="127.0.0.1:3020", help="address and port (default: %(default)s)")
        parser.add_argument("--hours", type=int, default=48, help="hours of history (default: %(default)s)")

    def handle(self, *args: Any, bind: str, hours: int, **options: Any) -> None:
        if not 1 <= hours <= MOST_HOURS:
            raise UserError(f"--hours must be from 1 to {MOST_HOURS}, not {hours}.")
        host, port = _parse_address(bind)
        program = prometheus.find_program()
        folder = (settings.DATA_DIR / "demo").absolute()
        for number in STOP_SIGNALS:
            signal.signal(number, _interrupt)
        with contextlib.suppress(KeyboardInterrupt), _claimed(folder):
            _check_free(host, port)
            self.run_demo(program, folder, bind, _url(host, port), hours)

    def run_demo(self, program: str, folder: Path, bind: str, url: str, hours: int) -> None:
        since = (int(time.time()) // HOUR - hours) * HOUR
        self.say(f"{BANNER}.\nSimulating {hours} h of history in {folder} ...")
        with (
            prometheus.running(program, folder, since - SCRAPE_SECONDS) as source,
            slurmrestd.serving(since) as slurm_settings,
        ):
            source.load_history()
            self.say("Reading it into the ledger ...")
            service = Service(folder, source, slurm_settings)
            service.run("migrate")
            service.run("backfill", "--from", str(since))
            service.run("capture")
            service.set_up_billing()
            token = service.new_token("demo", "admin")
            password = service.new_password()
            scrape_token = service.new_token("prometheus", "metrics")
            with service.serving(bind, url) as server:
                source.scrape(url, scrape_token)
                self.say(_welcome(url, source.url, token, password))
                service.watch(server)

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _interrupt(*_: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Makes the folder and locks it, so that only one demo runs there."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "demo.lock").open("w")
    except OSError as error:
        raise UserError(f"Can't write to {folder} ({error.strerror})", "set GPUSTATS_DATA_DIR") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"A demo is already running in {folder}", "stop it, or set GPUSTATS_DATA_DIR") from None
        yield


def _parse_address(bind: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{bind}")
        if parts.hostname and parts.port and parts.netloc == bind and "@" not in bind:
            return parts.hostname, parts.port
    raise UserError(f"--bind must be an address and a port, such as 127.0.0.1:3020, not {bind!r}.")


def _check_free(host: str, port: int) -> None:
    """Fails before the slow part of start-up, and before another server's answer could pass for ours."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            cause = f"Can't listen on port {port} of {host} ({error.strerror})"
            raise UserError(cause, "choose another with --bind") from None


def _url(host: str, port: int) -> str:
    """Returns the URL to visit. A server that listens on every address is reached on loopback."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _welcome(url: str, prometheus_url: str, token: str, password: str) -> str:
    run = example_run(time.time())
    paths = (
        f"/api/gpu?job_id={run.job_id}",
        f"/api/gpu/node?name={run.nodes[0].name}",
        "/api/gpu/report",
        "/api/v1/jobs?underutilized=true&limit=3",
    )
    curls = "\n".join(f"  curl -H 'Authorization: Bearer {token}' '{url}{path}'" for path in paths)
    return (
        f"\nThe demo is running at {url}\nSign in as admin, or as the researcher user01, with the password {password}\n"
        f"The same password signs in {LEADER}, who leads the account {LED_ACCOUNT}\n"
        f"Its Prometheus is at {prometheus_url}\n\n"
        f"Try:\n{curls}\n\nCtrl-C stops everything."
    )
