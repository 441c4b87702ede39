"""The name of a CSV that is downloaded for a spreadsheet."""

import re
import time
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from gpustats.lib import times
from gpustats.reports import params

LONGEST_NAME_BYTES = 180  # file systems allow 255, and browsers add to a name


def spreadsheet_name(subject: str, asked: Mapping[str, Any]) -> str:
    """Returns a name such as jobs_2026-03-01_to_2026-03-31_account-physics, in the site's zone."""
    chosen = params.to_filter(asked)
    parts = [subject]
    if chosen.start is not None:
        parts.append(_moment(chosen.start))
    parts += ["to", _end(chosen.end)]
    for field in fields(chosen):
        value = getattr(chosen, field.name)
        if value is not None and field.name not in ("start", "end"):
            parts.append(f"{field.name}-{_words(value)}")
    name = re.sub(r"[^\w+.-]+", "-", "_".join(parts))
    return name.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")


def _moment(moment: float) -> str:
    local = datetime.fromtimestamp(moment, times.zone())
    return local.strftime("%Y-%m-%dT%H%M").removesuffix("T0000")


def _end(end: float | None) -> str:
    if end is None:
        return _moment(time.time())
    if end == times.midnight(times.day_of(end)):
        return times.day_of(end - 1).isoformat()  # the last day that is inside
    return _moment(end)


def _words(value: bool | str | tuple[str, ...]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return "+".join(map(_words, value))
    return value or "none"
