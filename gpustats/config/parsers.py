"""Parsers for particular settings. Each raises ValueError to say what is wrong."""

import re
from fractions import Fraction
from typing import Any
from zoneinfo import available_timezones

import environ

from gpustats.config.environment import items, url


def database(text: str) -> dict[str, Any]:
    config: dict[str, Any] = environ.Env.db_url_config(url(text, ("postgres", "postgresql")))
    # Parameters that only the original's Node clients understand.
    options = {k: v for k, v in config.get("OPTIONS", {}).items() if k not in ("schema", "pgbouncer", "ssl")}
    if str(config.get("OPTIONS", {}).get("ssl")).lower() in ("true", "1") or options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    if not config["NAME"] and not config["USER"]:
        raise ValueError("it names no database")
    return config | {"NAME": config["NAME"] or config["USER"], "OPTIONS": {"connect_timeout": 5} | options}


def time_zone(text: str) -> str:
    if text not in available_timezones():
        raise ValueError(f"{text!r} is not a time zone such as Europe/Oslo")
    return text


def headers(text: str) -> dict[str, str]:
    pairs = [item.partition(":") for item in text.split(";") if item.strip()]
    named = all(colon and re.fullmatch(r"[\w.-]+", name.strip()) for name, colon, _ in pairs)
    if not text.isascii() or not text.isprintable() or not named:
        raise ValueError("it must look like 'X-Scope-OrgID: hpc; Other-Header: value'")
    return {name.strip(): value.strip() for name, _, value in pairs}


def secret(text: str) -> str:
    if not text.isascii() or not text.isprintable():
        raise ValueError("it must be one line of ASCII")
    return text


def fractions(text: str) -> dict[str, float]:
    try:
        pairs = [item.split("=") for item in items(text)]
        found = {kind.strip().lower(): float(Fraction(part.strip())) for kind, part in pairs}
        if all(0 < part <= 1 for part in found.values()):
            return found
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError(f"{text!r} is not a list such as shard=1/8,a100_half=0.5, with each part above 0 and at most 1")


def host(text: str) -> str:
    name = f"[{text}]" if text.count(":") > 1 and "[" not in text else text
    if not re.fullmatch(r"[\w.-]+|\[[0-9a-fA-F:.]+\]", name):
        raise ValueError("it must be a host name or address alone; SLURM_PROTOCOL and SLURM_SERVER_PORT give the rest")
    return name


def api_version(text: str) -> str:
    if not (found := re.fullmatch(r"v?0\.0\.([0-9]{2})", text.lower())) or int(found[1]) < 38:
        raise ValueError(f"{text!r} is not a version from v0.0.38 on")
    return f"v0.0.{found[1]}"
