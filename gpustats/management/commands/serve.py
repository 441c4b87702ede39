import fcntl
import gc
import os
import re
import socket
import subprocess
import sys
import threading
import time
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import CommandError, CommandParser
from django.db import connections
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication

from gpustats.lib import command
from gpustats.lib.errors import UserError


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            if name in self.cfg.settings:
                self.cfg.set(name, value)

    def load(self) -> Any:
        from gpustats.wsgi import application

        get_resolver().reverse_dict  # noqa: B018  imports the views once, before the workers fork
        gc.freeze()  # or a full collection would walk all of Django, in the middle of a request
        return application


class Command(command.Command):
    help = "Migrate, then serve; without REDIS_URL, also run the periodic tasks"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--bind", default="127.0.0.1:3020", metavar="HOST:PORT", help="default: %(default)s")
        parser.add_argument("--no-capture", action="store_true", help="run no periodic task")

    def handle(self, *, bind: str, no_capture: bool, **_: Any) -> None:
        bind = _free_address(bind)
        call_command("migrate", verbosity=0, skip_checks=True)
        self.greet(bind, no_capture)
        connections.close_all()
        options = {
            "bind": bind,
            "workers": settings.WEB_WORKERS,
            "threads": 8,
            "preload_app": True,
            "timeout": 120,
            "graceful_timeout": 5,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        if not no_capture and not settings.REDIS_URL:
            options["post_worker_init"] = _start_schedule_thread
        Server(options).run()

    def greet(self, bind: str, no_capture: bool) -> None:
        """Says where the service is, and what it still lacks."""
        self.stdout.write(f"gpustats is serving at http://{bind}")
        if not settings.PROMETHEUS_URL:
            self.stdout.write("PROMETHEUS_URL is not set, so only stored figures are served.")
        elif settings.REDIS_URL and not no_capture:
            self.stdout.write("REDIS_URL is set, so `gpustats worker` must run to capture.")
        if not User.objects.exists():
            self.stdout.write("To sign in, make an admin: run `gpustats createsuperuser` with these same settings.")
        self.stdout.flush()


def _free_address(bind: str) -> str:
    """Returns --bind with its host filled in, having checked that we can listen there."""
    match = re.fullmatch(r"(?P<host>\[[0-9a-fA-F:]+\]|[\w.-]*):(?P<port>[0-9]{1,5})", bind)
    if not match or not 0 < int(match["port"]) < 65536:
        raise CommandError(f"--bind takes a host and a port, such as 127.0.0.1:3020, not {bind!r}.")
    host = match["host"] or "0.0.0.0"
    port = match["port"]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UserError(f"Cannot listen on {bind} ({reason})", "choose another address with --bind") from None
    return f"{host}:{port}"


def _start_schedule_thread(_worker: object) -> None:
    threading.Thread(target=_keep_schedule, daemon=True).start()


def _keep_schedule() -> None:
    """Keeps one scheduler running, from whichever web worker holds the lock. Another takes over if that dies."""
    with open(settings.DATA_DIR / "schedule.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while True:
            # With our own import path, so that no script in the working folder can shadow a module.
            program = [sys.executable, "-P", "-m", "gpustats.scheduling.schedule"]
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            with subprocess.Popen(program, stdin=subprocess.PIPE, env=env, start_new_session=True) as scheduler:
                scheduler.wait()
            time.sleep(5)
