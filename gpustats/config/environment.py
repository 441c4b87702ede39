"""Reads and checks settings from the environment and from `.env`."""

import codecs
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from gpustats.lib.errors import UserError

T = TypeVar("T")
OURS = re.compile(r"\s*(export\s+)?(GPUSTATS_|GPU_METRICS_|PROMETHEUS_|SLURM_|REDIS_|NEXT_PUBLIC_ENABLE_)\w*", re.I)
# Node, which the original runs on, also takes NAME="a="b"" and NAME=`a="b"`.
NODE_QUOTES = re.compile(r"""^([^=#\n]+=)[ \t]*(?:"([^\\#\n]*"[^\\#\n]*)"|`([^`\n]*)`)[ \t]*(?:#.*)?$""", re.M)


class Environment:
    def __init__(self, file: Path) -> None:
        sources = (_read(file), os.environ)
        self.values = {name: value.strip() for one in sources for name, value in one.items() if value.strip()}
        self.names_asked_for: set[str] = set()

    def text(self, name: str, default: str = "") -> str:
        self.names_asked_for.add(name)
        return self.values.get(name, default)

    def get(self, name: str, parse: Callable[[str], T], default: T) -> T:
        """`parse` raises ValueError to say what is wrong; it leaves the value out if that may be secret."""
        self.names_asked_for.add(name)
        try:
            return parse(self.values[name]) if name in self.values else default
        except ValueError as error:
            raise UserError(f"The setting {name} is not valid: {error}.") from None

    def flag(self, name: str, default: bool) -> bool:
        return self.get(name, boolean, default)

    def number(self, name: str, default: float, lowest: float = 0, highest: float = 1e9) -> float:
        return self.get(name, lambda text: number(text, lowest, highest), default)

    def choice(self, name: str, *choices: str) -> str:
        """The first choice is the default."""

        def parse(text: str) -> str:
            if text.lower() not in choices:
                raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
            return text.lower()

        return self.get(name, parse, choices[0])

    def items(self, name: str) -> list[str]:
        return items(self.text(name))

    def url(self, name: str, *schemes: str) -> str:
        return self.get(name, lambda text: url(text, schemes), "")


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1", "yes", "on")


def number(text: str, lowest: float, highest: float) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?|\.[0-9]+", text) or not lowest <= float(text) <= highest:
        raise ValueError(f"{text!r} is not a number from {lowest:g} to {highest:.0f}, with a point for decimals")
    return float(text)


def url(text: str, schemes: tuple[str, ...]) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in schemes and parts.port != 0 and not re.search(r"\s", text)
        # An @ further on means that a /, ? or # in the password cut the address short.
        valid = valid and "@" not in parts.path + parts.fragment and ("@" not in parts.query or "=" in parts.query)
        valid = valid and bool(parts.hostname or not parts.scheme.startswith("http"))
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"it must look like {schemes[0]}://host:port, with special characters percent-encoded")
    return text


def existing_file(text: str) -> str:
    if not os.access(text, os.R_OK) or not Path(text).is_file():
        raise ValueError(f"{text} is not a file that can be read")
    return text


def _read(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", "replace")
    text = "\n".join(text.replace("\0", "").replace("\xa0", " ").splitlines())
    text = NODE_QUOTES.sub(_requote, text)
    # The file may be shared with the dashboard, so only lines meant for us have to make sense.
    kept = []
    for entry in parse_stream(io.StringIO(text)):
        written = entry.original.string
        line = entry.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        # Another program's unclosed quote may swallow a line of ours.
        ours = next(filter(None, map(OURS.match, written.splitlines() if entry.error else [written])), None)
        if ours and (entry.error or entry.value is None or entry.key != str(entry.key).upper()):
            problem = f"Cannot read {ours[0].split()[-1]}: line {line} of {file} is not NAME=value"
            raise UserError(f"{problem}, with the name in capitals and quotes closed.")
        if ours and (entry.value or "").startswith(("\u201c", "\u2018")):
            raise UserError(f"{entry.key}, on line {line} of {file}, has typographic quotes; use straight ones.")
        kept += [] if entry.error else [written]
    return {name: value or "" for name, value in dotenv_values(stream=io.StringIO("".join(kept))).items()}


def _requote(found: re.Match[str]) -> str:
    value = (found[2] or found[3] or "").replace("\\", "\\\\").replace("'", "\\'")
    return f"{found[1]}'{value}'"
