"""`gpustats login` and `gpustats logout`."""

import os
import pwd
import re
import subprocess
from contextlib import suppress

from gpustats.lib.errors import UserError
from gpustats.lib.transport import is_private
from gpustats.terminal import saved_login, screen
from gpustats.terminal.remote import Remote, TokenRefused
from gpustats.terminal.saved_login import SavedLogin

LOGIN_HELP = "Log in with your Slurm identity, so that the terminal tools work here"
LOGOUT_HELP = "Revoke and forget the token that `gpustats login` saved"
SLURM_TOKEN_SECONDS = 60  # it carries all the user's rights in Slurm
SCONTROL_TIMEOUT_SECONDS = 30
SCONTROL_OUTPUT = re.compile(rb"^SLURM_JWT=([!-~]+)\s*$", re.MULTILINE)


def log_in(url: str) -> None:
    """Logs in at the address, or else at that of the last login."""
    previous = None
    with suppress(saved_login.Damaged):
        previous = saved_login.read()
    if not url and previous:
        url = previous.url
    if not url:
        raise UserError("No server is set", "give its address as --url, or in GPUSTATS_URL")
    server = Remote(url, token_fix="")
    if not is_private(url):
        raise UserError(f"{server.name} is not HTTPS, so your Slurm token was not sent", "give its https:// address")

    name = _user_name()
    reply = server.post("login", {"X-SLURM-USER-NAME": name, "X-SLURM-USER-TOKEN": _slurm_token()})
    until = screen.when(reply["expires"])
    saved_login.write(SavedLogin(server.url, reply["token"]))
    if previous:
        with suppress(UserError):  # it expires anyway
            previous.server().post("logout")
    screen.show(screen.text(f"Logged in to {server.name} as {name}, until {until}."))
    if os.environ.get("GPUSTATS_TOKEN", "").strip():
        screen.show(screen.text("GPUSTATS_TOKEN is set, and the tools use it instead until you unset it."))


def log_out() -> None:
    try:
        login = saved_login.read()
    except saved_login.Damaged:
        login = None
    saved_login.path().unlink(missing_ok=True)
    if login is None:
        screen.show(screen.text("You are not logged in."))
        return
    server = login.server()
    try:
        with suppress(TokenRefused):  # the server has forgotten it already
            server.post("logout")
    except UserError as error:
        raise UserError(
            f"Your token is removed from this machine, but was not revoked ({error.cause.rstrip('.')})",
            f"revoke it at {server.name}/tokens, or let it expire",
        ) from None
    screen.show(screen.text(f"Logged out of {server.name}."))


def _user_name() -> str:
    """Returns the name that Slurm will put in the token, which $USER need not be."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise UserError("This machine has no name for your user id", "run this on a login node") from None


def _slurm_token() -> str:
    # With SLURM_JWT set, scontrol would sign in with that token, which may be expired or someone else's.
    variables = {name: value for name, value in os.environ.items() if name != "SLURM_JWT"}
    command = ["scontrol", "token", f"lifespan={SLURM_TOKEN_SECONDS}"]
    try:
        done = subprocess.run(command, env=variables, capture_output=True, timeout=SCONTROL_TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise UserError("There is no scontrol here", "run this on a login node, with Slurm on your PATH") from None
    except subprocess.TimeoutExpired:
        raise UserError("`scontrol token` did not answer in time", "try again when Slurm is up") from None
    if match := SCONTROL_OUTPUT.search(done.stdout):
        return match[1].decode()
    slurm_words = " ".join(done.stderr.decode(errors="replace").split())
    raise UserError(
        f"`scontrol token` gave no token ({slurm_words or 'it said nothing'})",
        "if your site has turned it off, make a token on gpustats' Tokens page",
    )
