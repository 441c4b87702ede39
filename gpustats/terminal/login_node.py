"""Runs a tool against a server elsewhere. Django is never set up, so no database or data folder is needed."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from gpustats.config import environment, parsers, paths
from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.remote import Remote
from gpustats.terminal.tools import TOOLS, add_arguments

DOT_ENV = Path(".env")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        cause = message[:1].upper() + message[1:].rstrip(".")
        raise UserError(cause, f"see `{self.prog} --help`")


def run(name: str, *arguments: str) -> bool:
    """Runs a tool. Returns False, having done nothing, if the tool is to read this machine's database."""
    parser = Parser(f"gpustats {name}", description=TOOLS[name].HELP)
    add_arguments(name, parser)
    try:
        options = vars(parser.parse_args(arguments))
        server = _server(options["url"])
        if server is None:
            return False
        TOOLS[name].run(server, options)
    except UserError as error:
        sys.exit(screen.printable(str(error)))
    except (KeyError, TypeError):
        sys.exit("The server's reply lacks what this command needs; check the address, and that both releases match.")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)
    except OSError as error:
        sys.exit(f"The system refused ({error}); fix that, then run this again.")
    return True


def _server(url_option: str | None) -> Remote | None:
    """Returns the server to ask; None if there is a database here, and nothing points elsewhere."""
    env = environment.Environment(DOT_ENV)
    token = env.text("GPUSTATS_TOKEN")
    if not url_option and not token and _has_database(env):
        return None
    try:
        url = environment.url(url_option, ("https", "http")) if url_option else env.url("GPUSTATS_URL", "https", "http")
    except ValueError as error:
        raise UserError(f"--url is not valid: {error}.") from None
    if not url and not token:
        raise UserError(
            "There is no database here",
            "on a login node set GPUSTATS_URL and GPUSTATS_TOKEN, and on the server run"
            " this as the service's user, with its settings",
        )
    if not url:
        raise UserError("GPUSTATS_TOKEN is set, but no server is", "set GPUSTATS_URL, or give --url")
    if not token:
        raise UserError("The server needs a token", "put one from `gpustats token create` in GPUSTATS_TOKEN")
    token = env.get("GPUSTATS_TOKEN", parsers.secret, "")
    if not url_option and _would_leak_token():
        raise UserError("GPUSTATS_URL comes from another user's .env, so your token was not sent", "give --url")
    return Remote(url, token)


def _would_leak_token() -> bool:
    """Returns whether the user's own token would go to an address in a file that someone else controls."""
    if os.environ.get("GPUSTATS_URL", "").strip() or not os.environ.get("GPUSTATS_TOKEN"):
        return False
    return DOT_ENV.stat().st_uid not in (0, os.getuid())


def _has_database(env: environment.Environment) -> bool:
    is_named = env.text("SLURM_JOB_METRICS_DATABASE_URL") or env.text("GPUSTATS_DATA_DIR")
    return bool(is_named) or os.path.exists(paths.default() / "gpustats.sqlite3")
