"""What a check says."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpustats.lib.errors import UserError

State = Literal["ok", "note", "warning", "fault", "skipped"]
MAX_NAMES_LISTED = 8


class Verdict(NamedTuple):
    state: State
    saw: str
    fix: str = ""


def count(number: int, noun: str) -> str:
    """Returns "1 job", "2 jobs" or "2 series"."""
    if number != 1 and not noun.endswith("s"):
        noun += "s"
    return f"{number:,} {noun}"


def some(names: Iterable[str], between: str = ", ") -> str:
    """Lists the first few names in order, and counts the rest."""
    ordered = sorted(set(names))
    listed = between.join(ordered[:MAX_NAMES_LISTED])
    unlisted = len(ordered) - MAX_NAMES_LISTED
    return f"{listed} and {unlisted:,} more" if unlisted > 0 else listed


def from_error(error: UserError) -> Verdict:
    cause = _sentence(error.cause)
    if not error.fix:
        return Verdict("fault", cause)
    fix = _sentence(error.fix)
    return Verdict("fault", cause, fix[0].upper() + fix[1:])


def _sentence(text: str) -> str:
    """Returns the text on one line, with a full stop."""
    return " ".join(text.split()).removesuffix(".") + "."
