"""Output that suits a terminal, and is plain and whole anywhere else."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

UNKNOWN = "-"
UNLIMITED = 1_000_000  # columns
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
    """Control characters in a job's name would otherwise drive the reader's terminal."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in words)


def text(words: Cell, style: str = "") -> Text:
    return words if isinstance(words, Text) else Text(printable(words) or UNKNOWN, style)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """A heading that starts with > is of numbers. One that starts with ~ gives way on a narrow terminal."""
    cells = [[text(cell) for cell in row] for row in rows]
    titles = [heading.lstrip(">~") for heading in headings]
    widths = [max(map(cell_len, [title, *(row[at].plain for row in cells)])) for at, title in enumerate(titles)]
    yielding, room = [at for at, heading in enumerate(headings) if heading[0] == "~"], console().width
    shown = list(range(len(headings)))
    while yielding and sum(widths[at] + 2 for at in shown) - 2 > room:
        widest = max(yielding, key=widths.__getitem__)
        if widths[widest] > 8:
            widths[widest] -= 1
        else:
            shown.remove(yielding.pop())
    built = Table(box=None, pad_edge=False, header_style="bold")
    for at in shown:
        is_number = headings[at][0] == ">"
        built.add_column(text(titles[at]), justify="right" if is_number else "left", width=widths[at], no_wrap=True)
    for row in cells:
        built.add_row(*(row[at] for at in shown))
    return built


def facts(rows: Iterable[Sequence[Cell]]) -> Table:
    """Rows with no headings, whose last cell wraps."""
    cells = [[cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row] for row in rows]
    built = Table.grid(padding=(0, 2))
    for _ in cells[0][1:] if cells else ():
        built.add_column(no_wrap=True)
    built.add_column(overflow="fold")
    for row in cells:
        built.add_row(*row)
    return built


def number(value: float | None, decimals: int = 2, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:.{decimals}f}{unit}"


def percent(value: float | None) -> str:
    return number(value, 1, "%")


def utilization(value: float | None) -> Text:
    return Text(percent(value), "" if value is None else "red" if value < 30 else "yellow" if value < 60 else "green")


def when(moment: str | None) -> str:
    """In this machine's zone, as Slurm's commands show times."""
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M %Z") if moment else UNKNOWN


def elapsed(start: str | None, end: str | None = None) -> str:
    if not start:
        return UNKNOWN
    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    hours, minutes = divmod(max(int((until - datetime.fromisoformat(start)).total_seconds()), 0) // 60, 60)
    return f"{hours}h{minutes:02}m" if hours < 48 else f"{hours // 24}d{hours % 24:02}h"
