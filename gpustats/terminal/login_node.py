"""Runs a tool against a server elsewhere. Django is never set up, so no database or data folder is needed."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from gpustats.config import environment, parsers, paths
from gpustats.lib.errors import UserError
from gpustats.terminal import login, saved_login, screen
from gpustats.terminal.remote import Remote
from gpustats.terminal.tools import TOOLS, add_arguments

DOT_ENV = Path(".env")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        cause = message[:1].upper() + message[1:].rstrip(".")
        raise UserError(cause, f"see `{self.prog} --help`")


def run(name: str, *arguments: str) -> bool:
    """Runs a command. Returns False, having done nothing, if it is a tool that is to read this machine's database."""
    try:
        if name == "login":
            _log_in(arguments)
        elif name == "logout":
            Parser("gpustats logout", description=login.LOGOUT_HELP).parse_args(arguments)
            login.log_out()
        else:
            return _run_tool(name, arguments)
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


def _log_in(arguments: tuple[str, ...]) -> None:
    parser = Parser("gpustats login", description=login.LOGIN_HELP)
    parser.add_argument("--url", help="the server (default: GPUSTATS_URL, or that of your last login)")
    url_option = parser.parse_args(arguments).url
    url = _address(url_option, environment.Environment(DOT_ENV))
    if url and not url_option:
        _refuse_others_address()
    login.log_in(url)


def _run_tool(name: str, arguments: tuple[str, ...]) -> bool:
    parser = Parser(f"gpustats {name}", description=TOOLS[name].HELP)
    add_arguments(name, parser)
    options = vars(parser.parse_args(arguments))
    server = _server(options["url"])
    if server is None:
        return False
    TOOLS[name].run(server, options)
    return True


def _server(url_option: str | None) -> Remote | None:
    """Returns the server to ask; None if there is a database here, and nothing points elsewhere."""
    env = environment.Environment(DOT_ENV)
    if env.text("GPUSTATS_TOKEN"):
        return _server_for_token(url_option, env)
    saved = saved_login.read()
    if not saved and not url_option and _has_database(env):
        return None
    url = _address(url_option, env)
    if saved and url and not saved.is_for(url):
        raise UserError(
            f"You are logged in to {saved.server().name}, so your token was not sent to {Remote(url).name}",
            "run `gpustats login` for that server, or give the first as --url",
        )
    if saved:
        return saved.server()
    if url:
        raise UserError("The server needs a token", "run `gpustats login`, or put one in GPUSTATS_TOKEN")
    raise UserError(
        "There is no database here",
        "on a login node run `gpustats login` or set GPUSTATS_URL and GPUSTATS_TOKEN, and on the server run"
        " this as the service's user, with its settings",
    )


def _server_for_token(url_option: str | None, env: environment.Environment) -> Remote:
    url = _address(url_option, env)
    if not url:
        raise UserError("GPUSTATS_TOKEN is set, but no server is", "set GPUSTATS_URL, or give --url")
    token = env.get("GPUSTATS_TOKEN", parsers.secret, "")
    if not url_option and os.environ.get("GPUSTATS_TOKEN"):
        _refuse_others_address()
    return Remote(url, token)


def _address(url_option: str | None, env: environment.Environment) -> str:
    if not url_option:
        return env.url("GPUSTATS_URL", "https", "http")
    try:
        return environment.url(url_option, ("https", "http"))
    except ValueError as error:
        raise UserError(f"--url is not valid: {error}.") from None


def _refuse_others_address() -> None:
    """Keeps the user's own token from going to an address in a file that someone else controls."""
    is_from_file = not os.environ.get("GPUSTATS_URL", "").strip()
    if is_from_file and DOT_ENV.stat().st_uid not in (0, os.getuid()):
        raise UserError("GPUSTATS_URL comes from another user's .env, so your token was not sent", "give --url")


def _has_database(env: environment.Environment) -> bool:
    is_named = env.text("SLURM_JOB_METRICS_DATABASE_URL") or env.text("GPUSTATS_DATA_DIR")
    return bool(is_named) or os.path.exists(paths.default() / "gpustats.sqlite3")
