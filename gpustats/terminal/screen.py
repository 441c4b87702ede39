"""Output that suits a terminal, and is plain and whole anywhere else."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gpustats.accounting.levels import LEVELS

UNKNOWN = "-"
UNLIMITED = 1_000_000  # characters, across or down
COLUMN_GAP = 2  # characters
NARROWEST_COLUMN = 8  # characters; one that would have to be narrower is dropped
Cell = str | Text


def console() -> Console:
    if sys.stdout.isatty():
        return Console(markup=False, emoji=False, highlight=False)
    return Console(markup=False, emoji=False, highlight=False, force_terminal=False, width=UNLIMITED, height=UNLIMITED)


def show(*parts: RenderableType) -> None:
    out = console()
    with out.capture() as captured:
        for part in parts:
            out.print(part)
    print(*(line.rstrip(" ") for line in captured.get().splitlines()), sep="\n", flush=True)


def show_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def printable(words: str) -> str:
    """Returns the text with its control characters escaped. Those in a job's name could drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in words)


def text(words: Cell, style: str = "") -> Text:
    if isinstance(words, Text):
        return words
    return Text(printable(words) or UNKNOWN, style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """Returns a table that fits the terminal.

    A heading that starts with > is of numbers. One that starts with ~ gives way on a narrow terminal.
    """
    text_rows = [list(map(text, row)) for row in rows]
    titles = [heading.lstrip(">~") for heading in headings]
    widths = {}
    for column, title in enumerate(titles):
        cells = [row[column].plain for row in text_rows]
        widths[column] = max(map(cell_len, [title, *cells]))
    flexible = [column for column, heading in enumerate(headings) if heading.startswith("~")]
    _fit(widths, flexible, console().width)

    built = Table(box=None, pad_edge=False, header_style="bold")
    for column, width in widths.items():
        is_number = headings[column].startswith(">")
        built.add_column(text(titles[column]), justify="right" if is_number else "left", width=width, no_wrap=True)
    for row in text_rows:
        built.add_row(*(row[column] for column in widths))
    return built


def _fit(widths: dict[int, int], flexible: list[int], room: int) -> None:
    """Narrows the flexible columns in `widths`, and then drops them from the right, until all fit in the room."""
    while flexible and sum(widths.values()) + COLUMN_GAP * (len(widths) - 1) > room:
        widest = max(flexible, key=lambda column: widths[column])
        if widths[widest] > NARROWEST_COLUMN:
            widths[widest] -= 1
        else:
            del widths[flexible.pop()]


def facts(rows: Sequence[Sequence[Cell]]) -> Table:
    """Returns a table with no headings, whose last column wraps."""
    built = Table.grid(padding=(0, COLUMN_GAP))
    column_count = len(rows[0]) if rows else 1
    for _ in range(column_count - 1):
        built.add_column(no_wrap=True)
    built.add_column(overflow="fold")
    for row in rows:
        cells = [cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row]
        built.add_row(*cells)
    return built


def number(value: float | None, decimals: int = 2, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:.{decimals}f}{unit}"


def percent(value: float | None) -> str:
    return number(value, 1, "%")


def utilization(value: float | None) -> Text:
    if value is None:
        colour = ""
    elif value < LEVELS.underutilized_below:
        colour = "red"
    elif value < LEVELS.moderate_below:
        colour = "yellow"
    else:
        colour = "green"
    return Text(percent(value), colour)


def when(moment: str | None) -> str:
    """Returns an ISO time in this machine's zone, as Slurm's commands show times."""
    if not moment:
        return UNKNOWN
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def elapsed(start: str | None, end: str | None = None) -> str:
    if not start:
        return UNKNOWN
    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    seconds = max(int((until - datetime.fromisoformat(start)).total_seconds()), 0)
    hours, minutes = divmod(seconds // 60, 60)
    if hours < 48:
        return f"{hours}h{minutes:02}m"
    days, hours = divmod(hours, 24)
    return f"{days}d{hours:02}h"
