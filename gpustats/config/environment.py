"""Reads and checks settings from the environment and from `.env`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from gpustats.config import env_file
from gpustats.lib.errors import UserError

T = TypeVar("T")
TRUE_WORDS = ("true", "1", "yes", "on")
FALSE_WORDS = ("false", "0", "no", "off")


class Environment:
    """The settings as text. The environment overrides the file, and an empty value counts as unset."""

    def __init__(self, file: Path) -> None:
        self.values: dict[str, str] = {}
        for source in (env_file.read(file), os.environ):
            for name, value in source.items():
                if value.strip():
                    self.values[name] = value.strip()
        self.names_asked_for: set[str] = set()

    def text(self, name: str, default: str = "") -> str:
        self.names_asked_for.add(name)
        return self.values.get(name, default)

    def get(self, name: str, parse: Callable[[str], T], default: T) -> T:
        """Returns a setting, parsed. `parse` raises ValueError to say what is wrong, never quoting a secret."""
        text = self.text(name)
        if not text:
            return default
        try:
            return parse(text)
        except ValueError as error:
            raise UserError(f"The setting {name} is not valid: {error}.") from None

    def flag(self, name: str, default: bool) -> bool:
        return self.get(name, boolean, default)

    def number(self, name: str, default: float, lowest: float = 0, highest: float = 1e9) -> float:
        return self.get(name, lambda text: number(text, lowest, highest), default)

    def choice(self, name: str, *choices: str) -> str:
        """Returns a setting that must be among the choices, of which the first is the default."""

        def parse(text: str) -> str:
            if text.lower() not in choices:
                raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
            return text.lower()

        return self.get(name, parse, choices[0])

    def items(self, name: str) -> list[str]:
        return items(self.text(name))

    def url(self, name: str, *schemes: str) -> str:
        return self.get(name, lambda text: url(text, schemes), "")


def items(text: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def boolean(text: str) -> bool:
    if text.lower() not in TRUE_WORDS + FALSE_WORDS:
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in TRUE_WORDS


def number(text: str, lowest: float, highest: float) -> float:
    is_decimal = re.fullmatch(r"[0-9]+(\.[0-9]*)?|\.[0-9]+", text)
    if not is_decimal or not lowest <= float(text) <= highest:
        raise ValueError(f"{text!r} is not a number from {lowest:g} to {highest:.0f}, with a point for decimals")
    return float(text)


def url(text: str, schemes: tuple[str, ...]) -> str:
    if not _is_url(text, schemes):
        raise ValueError(f"it must look like {schemes[0]}://host:port, with special characters percent-encoded")
    return text


def _is_url(text: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in schemes or port == 0 or re.search(r"\s", text):
        return False
    # An @ further on means that a /, ? or # in the password cut the address short.
    if "@" in parts.path or "@" in parts.fragment:
        return False
    if "@" in parts.query and "=" not in parts.query:
        return False
    needs_host = parts.scheme.startswith("http")  # PostgreSQL and Redis have a default
    return bool(parts.hostname) or not needs_host


def existing_file(text: str) -> str:
    if not os.access(text, os.R_OK) or not Path(text).is_file():
        raise ValueError(f"{text} is not a file that can be read")
    return text
