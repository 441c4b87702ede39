"""Finds the secrets among the settings, for lib/redaction.py to hide."""

import re
from base64 import b64encode
from urllib.parse import quote_plus, unquote, unquote_to_bytes, urlsplit

from gpustats.config.environment import Environment

SECRET_NAME = re.compile(r"(GPU|SLURM_)\w*(TOKEN|PASSWORD|SECRET)")


def in_environment(env: Environment) -> list[str]:
    return [value for name, value in env.values.items() if SECRET_NAME.fullmatch(name)]


def in_headers(headers: dict[str, str]) -> list[str]:
    """Returns every value but the tenant's name, which is often an ordinary word."""
    return [value for name, value in headers.items() if name.lower() != "x-scope-orgid"]


def in_urls(*urls: str) -> list[str]:
    """Returns each URL's password, as written and percent-decoded."""
    passwords = []
    for url in urls:
        password = urlsplit(url).password or ""
        passwords += [password, unquote(password)]
    return passwords


def basic_auth(url: str) -> str:
    """Returns a URL's login as HTTP sends it, since a proxy's error may repeat that."""
    written, _, _ = urlsplit(url).netloc.rpartition("@")
    login = unquote_to_bytes(written)
    if login and b":" not in login:
        login += b":"
    return b64encode(login).decode()


def client_auth(client_id: str, client_secret: str) -> str:
    """Returns an OAuth client's login as HTTP sends it, or "" if it has no secret."""
    login = f"{quote_plus(client_id)}:{quote_plus(client_secret)}"
    return b64encode(login.encode()).decode() if client_secret else ""
