"""What a check says."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

State = Literal["ok", "note", "warning", "fault", "skipped"]
MOST_NAMED = 8


class Verdict(NamedTuple):
    state: State
    saw: str
    mend: str = ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 or noun.endswith('s') else 's'}"


def some(names: Iterable[str], between: str = ", ") -> str:
    ordered = sorted(set(names))
    more = len(ordered) - MOST_NAMED
    return between.join(ordered[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def from_error(error: Exception) -> Verdict:
    """Our errors are a cause and a mend, with a semicolon between them."""
    cause, semicolon, mend = " ".join(str(error).split()).rpartition("; ")
    return Verdict("fault", f"{cause}.", mend[:1].upper() + mend[1:]) if semicolon else Verdict("fault", mend)
