"""Cuts sacct's text into rows. It escapes nothing, so a value may hold the delimiter or a line break."""

import re
from collections.abc import Callable, Iterable, Iterator

from jobs.errors import SlurmError
from jobs.header import FORMAT, Header
from jobs.record import Report

COMMAND = f"`sacct --allusers --duplicates --parsable2 --starttime=YYYY-MM-DD --format={FORMAT}`"
MAX_TITLE_LINES = 50
MAX_ROW_LINES = 500
MAX_LINE_CHARACTERS = 2_000_000  # a script's path and arguments, in SubmitLine, may take a million
FILLER_CHARACTERS = ' \t"-=:`\x1a'  # of rulers, Markdown's fences and DOS's end of file


class _Lines:
    """Numbered lines, with a look at the one that comes next."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = (line.rstrip("\r\n") for line in lines)
        self.number = 0  # of the line last taken
        self.upcoming = next(self._lines, None)

    def take(self) -> str | None:
        line = self.upcoming
        self.upcoming = next(self._lines, None)
        self.number += 1
        return line


def rows(
    lines: Iterable[str], report: Report, check_header: Callable[[Header, Report], None]
) -> Iterator[tuple[int, Header, list[str]]]:
    """Yields each row as the number of its first line, its header and its cells."""
    source = _Lines(lines)
    header = _first_header(source)
    check_header(header, report)
    while (text := source.take()) is not None:
        number = source.number
        if not text.strip(FILLER_CHARACTERS + header.delimiter):
            continue
        if "jobid" in text.lower() and (next_header := _later_header(text)):
            header = next_header
            check_header(header, report)
            continue
        cells = _whole_row(text, header, source, report)
        if fitted := header.fit(cells):
            yield number, header, fitted
        else:
            report.reject(f"line {number}", f"it has {len(cells)} fields where the header has {header.named_width}")


def _first_header(source: _Lines) -> Header:
    """Takes the lines up to the header, and returns it."""
    is_empty = True
    while source.number < MAX_TITLE_LINES and (line := source.take()) is not None:
        if line.strip():
            is_empty = False
        header = Header.of(line)
        if header is None:
            continue
        if header.delimiter == " ":
            raise SlurmError("This is sacct's table for the screen, which cuts values short", f"use {COMMAND}")
        return header
    fix = f"make it with {COMMAND}"
    if is_empty:
        raise SlurmError("The input is empty", fix)
    raise SlurmError("The input is neither Slurm's JSON nor text with a header of sacct's column names", fix)


def _later_header(line: str) -> Header | None:
    """Returns the header of a file that was appended. A line with a year in it is a row, whatever its job is called."""
    if re.search(r"\d{4}", line):
        return None
    return Header.of(line)


def _whole_row(text: str, header: Header, source: _Lines, report: Report) -> list[str]:
    """Returns the cells of the row that begins with `text`, and takes any further lines that belong to it."""
    first_line = source.number
    cells = header.split(text)
    while source.upcoming is not None:
        if source.number - first_line >= MAX_ROW_LINES or len(text) >= MAX_LINE_CHARACTERS:
            break
        if header.is_open(text, cells):
            if header.starts_row(source.upcoming):
                break
        elif header.ends_in_free_text(cells) and _continues_last_value(source.upcoming, header, cells):
            report.note(f"Took line {source.number + 1} as the rest of the last field of line {first_line}.")
        else:
            break
        text = f"{text}\n{source.take()}"
        cells = header.split(text)
    return cells


def _continues_last_value(line: str, header: Header, cells: list[str]) -> bool:
    """Whether the line is more of a row's last, free text. Only its lack of delimiters tells it from a row."""
    if len(cells) < header.named_width or not line.strip():
        return False
    brings_trailing_delimiter = len(cells) < header.width and line.count(header.delimiter) == 1
    if header.delimiter in line and not brings_trailing_delimiter:
        return False
    return not Header.of(line) and not line.startswith("```")
