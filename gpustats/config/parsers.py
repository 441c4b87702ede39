"""Parsers for particular settings. Each raises ValueError to say what is wrong."""

import re
from fractions import Fraction
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any
from zoneinfo import available_timezones

import environ

from gpustats.config.environment import items, url

NODE_ONLY_OPTIONS = ("schema", "pgbouncer", "ssl")  # which only the original's Node clients understand
OLDEST_SLURM_API = 38


def database(text: str) -> dict[str, Any]:
    """Returns Django's settings for a PostgreSQL URL, which may have been written for Node."""
    config: dict[str, Any] = environ.Env.db_url_config(url(text, ("postgres", "postgresql")))
    name = config["NAME"] or config["USER"]
    if not name:
        raise ValueError("it names no database")
    given = config.get("OPTIONS", {})
    options = {option: value for option, value in given.items() if option not in NODE_ONLY_OPTIONS}
    wants_ssl = str(given.get("ssl")).lower() in ("true", "1")
    if wants_ssl or options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    return config | {"NAME": name, "OPTIONS": {"connect_timeout": 5} | options}


def time_zone(text: str) -> str:
    if text not in available_timezones():
        raise ValueError(f"{text!r} is not a time zone such as Europe/Oslo")
    return text


def headers(text: str) -> dict[str, str]:
    problem = "it must look like 'X-Scope-OrgID: hpc; Other-Header: value'"
    if not text.isascii() or not text.isprintable():
        raise ValueError(problem)
    values = {}
    for header in items(text, separator=";"):
        name, colon, value = map(str.strip, header.partition(":"))
        if not colon or not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(problem)
        values[name] = value
    return values


def secret(text: str) -> str:
    if not text.isascii() or not text.isprintable():
        raise ValueError("it must be one line of ASCII")
    return text


def fractions(text: str) -> dict[str, float]:
    """Returns the share of a card that each kind of GRES stands for."""
    problem = f"{text!r} is not a list such as shard=1/8,a100_half=0.5, with each part above 0 and at most 1"
    shares = {}
    for item in items(text):
        kind, _, share = map(str.strip, item.partition("="))
        try:
            shares[kind.lower()] = float(Fraction(share))
        except (ValueError, ZeroDivisionError):
            raise ValueError(problem) from None
    if not all(0 < share <= 1 for share in shares.values()):
        raise ValueError(problem)
    return shares


def folders(text: str) -> list[str]:
    """Returns absolute paths. Whether they exist is not looked at, as a hung mount would stop every command."""
    paths = items(text)
    if not all(path.startswith("/") and ":/" not in path for path in paths):
        raise ValueError("it must be absolute paths with commas between them, such as /home,/scratch")
    return paths


def networks(text: str) -> list[IPv4Network | IPv6Network]:
    return [ip_network(item, strict=False) for item in items(text)]


def host(text: str) -> str:
    """Returns a host as a URL takes it, with an IPv6 address in brackets."""
    is_bare_ipv6 = text.count(":") > 1 and "[" not in text
    name = f"[{text}]" if is_bare_ipv6 else text
    if not re.fullmatch(r"[\w.-]+|\[[0-9a-fA-F:.]+\]", name):
        raise ValueError("it must be a host name or address alone; SLURM_PROTOCOL and SLURM_SERVER_PORT give the rest")
    return name


def api_version(text: str) -> str:
    match = re.fullmatch(r"v?0\.0\.(?P<number>[0-9]{2})", text.lower())
    if not match or int(match["number"]) < OLDEST_SLURM_API:
        raise ValueError(f"{text!r} is not a version from v0.0.{OLDEST_SLURM_API} on")
    return f"v0.0.{match['number']}"
