"""Cuts sacct's text into rows. It escapes nothing, so a value may hold the delimiter or a line break."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from jobs.errors import SlurmError
from jobs.record import Report

FORMAT = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,QOS,JobName,State,ExitCode,Submit,Start,End,ElapsedRaw,Suspended,"
    "NodeList,AllocTRES,ReqTRES,TotalCPU,MaxRSS,TRESUsageInTot,Timelimit"
)
COMMAND = f"`sacct --allusers --duplicates --parsable2 --starttime=YYYY-MM-DD --format={FORMAT}`"
OTHER_COLUMNS = "Elapsed,AllocCPUs,AllocGRES,NCPUs,NNodes,ReqMem,TimelimitRaw"
KNOWN = frozenset(f"{FORMAT},{OTHER_COLUMNS}".lower().split(","))
FREE_TEXT = frozenset({
    "jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir", "extra", "wckey",
    "container", "stdin", "stdout", "stderr",
})  # fmt: skip
LISTS = frozenset({"partition", "flags", "allocgres", "reqgres", "licenses"})
SHAPES = {
    name: re.compile(shape, re.I | re.S)
    for names, shape in {
        "jobid jobidraw": r"\d+([_+.].*|[,' ]\d.*)?",
        "submit start end eligible": r"(\d{4}.{5,}|\d\d?[-./ ].{8,}|[a-z]{3}.*\d:\d\d.*|0|unknown|none)?",
        "state": r"[a-z_]+( by \d+)?\+?",
        "exitcode derivedexitcode": r"(\d+:\d+)?",
        "elapsed elapsedraw suspended totalcpu ncpus alloccpus uid gid": r"[-\d:.]*|invalid",
        "nodelist": r"([^\[\]=]|\[[^\[\]]*\])*",
        "workdir": r"(/.*)?",
    }.items()
    for name in names.split()
} | {"": re.compile("")}
LONGEST_TITLE = 50  # lines
LONGEST_ROW = 500  # lines, or cells too many
MAX_LINE_CHARACTERS = 2_000_000  # a script's path and arguments, in SubmitLine, may take a million


class Header:
    def __init__(self, line: str, delimiter: str) -> None:
        self.delimiter, self.is_quoted = delimiter, '"' in line
        self.names = [re.sub(r"%-?\d+|[\W_]", "", name).lower() for name in line.split(delimiter)]
        self.width = len(self.names)
        self.needed = max(index for index, name in enumerate(self.names) if name) + 1

    @classmethod
    def of(cls, line: str) -> "Header | None":
        if len(KNOWN.intersection(re.findall(r"[a-z]+", line.lower().replace("_", "")))) < 2:
            return None
        gaps = Counter(gap.strip(' "') or " " for gap in re.findall(r'(?<=\w)"?([^\w"]+)"?(?=\w)', line))
        headers = [cls(line, gap) for gap, _ in gaps.most_common(4)]
        best = max(headers, key=lambda one: len(KNOWN.intersection(one.names)), default=None)
        found = KNOWN.intersection(best.names) if best else set()
        # A title may mention columns too, but among other words.
        if best is None or len(found) < 2 or (best.delimiter == " " and len(found) * 2 < len(line.split())):
            return None
        return best

    def split(self, text: str) -> list[str]:
        plain = text.split(self.delimiter)
        # sacct itself quotes nothing, so between its bars a quote is most likely part of a name.
        is_sacct = self.delimiter == "|" and not self.is_quoted and len(plain) == self.width
        if '"' not in text or len(self.delimiter) > 1 or (is_sacct and not re.search(r'"[^"]*\n', text)):
            return plain
        try:
            quoted = next(csv.reader([text], delimiter=self.delimiter, strict=True, skipinitialspace=True))
        except csv.Error:
            return plain
        return quoted if len(quoted) >= self.needed else plain

    def is_open(self, text: str, cells: list[str]) -> bool:
        """Whether the row may go on in the next line."""
        if len(cells) < self.needed:
            return not FREE_TEXT.isdisjoint(self.names[: len(cells)])
        return self.delimiter != "|" and text.count('"') % 2 == 1 and f'{self.delimiter}"' in text

    def fit(self, cells: list[str]) -> list[str] | None:
        """A value for each column."""
        if self.needed <= len(cells) <= self.width and not any(cells[self.needed :]):
            return cells + [""] * (self.width - len(cells))
        if len(cells) <= self.width:
            return cells if len(cells) == self.width and self._is_sound(cells) else None
        if self.names[-1] not in FREE_TEXT and not any(cells[self.needed :]) and self._is_sound(cells):
            return cells[: self.width]
        return self._rejoin(cells) if len(cells) - self.width <= LONGEST_ROW else None

    def _is_sound(self, cells: list[str]) -> bool:
        return all(_has_shape(name, cell) for name, cell in zip(self.names, cells, strict=False) if name)

    def _rejoin(self, cells: list[str]) -> list[str] | None:
        """Gives the surplus cells to the columns that can hold a delimiter, so that every other keeps its shape."""

        @cache
        def rest(column: int, spare: int) -> tuple[str, ...] | None:
            if column == self.width:
                return None if spare else ()
            name, at = self.names[column], len(cells) - (self.width - column) - spare
            is_list = self.delimiter == "," and ("tres" in name or name == "nodelist" or name in LISTS)
            extras = range(spare + 1 if is_list or name in FREE_TEXT else 1)
            for extra in reversed(extras) if name == "jobname" or "tres" in name else extras:
                value = self.delimiter.join(cells[at : at + extra + 1])
                if _has_shape(name, value) and (others := rest(column + 1, spare - extra)) is not None:
                    return (value, *others)
            return None

        found = rest(0, len(cells) - self.width) if self.width < 300 else None
        return list(found) if found else None


def _has_shape(name: str, value: str) -> bool:
    if "tres" in name and value.strip():
        keys = [item.partition("=")[0] for item in value.split(",") if "=" in item]
        return len(set(keys)) == value.count(",") + 1
    return name not in SHAPES or bool(SHAPES[name].fullmatch(value.strip()))


def rows(
    lines: Iterable[str], report: Report, check: Callable[[Header, Report], None]
) -> Iterator[tuple[int, Header, list[str]]]:
    """Each row with the number of its first line."""
    source = _Lines(lines)
    header = _first_header(source)
    check(header, report)
    while (text := source.take()) is not None:
        number = source.number
        if not text.strip(f' \t"-=:`\x1a{header.delimiter}'):
            continue
        if "jobid" in text.lower() and (other := Header.of(text)) and not re.search(r"\d{4}", text):
            header = other  # files joined end to end
            check(header, report)
            continue
        cells = _whole_row(text, header, source, report)
        if fitted := header.fit(cells):
            yield number, header, fitted
        else:
            report.reject(f"line {number}", f"it has {len(cells)} fields where the header has {header.needed}")


class _Lines:
    def __init__(self, lines: Iterable[str]) -> None:
        self.lines, self.number = (line.rstrip("\r\n") for line in lines), 0
        self.next = next(self.lines, None)

    def take(self) -> str | None:
        taken, self.next = self.next, next(self.lines, None)
        self.number += 1
        return taken


def _first_header(source: _Lines) -> Header:
    is_empty = True
    while source.number < LONGEST_TITLE and (line := source.take()) is not None:
        is_empty = is_empty and not line.strip()
        if not (header := Header.of(line)):
            continue
        if header.delimiter == " ":
            raise SlurmError(f"This is sacct's table for the screen, which cuts values short; use {COMMAND}.")
        return header
    cause = "is empty" if is_empty else "is neither Slurm's JSON nor text with a header of sacct's column names"
    raise SlurmError(f"The input {cause}; make it with {COMMAND}.")


def _whole_row(text: str, header: Header, source: _Lines, report: Report) -> list[str]:
    first, cells = source.number, header.split(text)
    while source.next is not None and source.number - first < LONGEST_ROW and len(text) < MAX_LINE_CHARACTERS:
        if header.is_open(text, cells):
            if len(header.split(source.next)) >= header.needed and _starts_row(header, source.next):
                break
        elif header.names[-1] in FREE_TEXT or (
            header.names[header.needed - 1] in FREE_TEXT and len(cells) < header.width
        ):
            # With free text in the last column, only the lack of delimiters tells its next line from a row.
            is_cut = len(cells) < header.width and source.next.count(header.delimiter) == 1
            if (
                len(cells) < header.needed
                or not source.next.strip()
                or (header.delimiter in source.next and not is_cut)
            ):
                break
            if Header.of(source.next) or source.next.startswith("```"):
                break
            report.note(f"Took line {source.number + 1} as the rest of the last field of line {first}.")
        else:
            break
        text = f"{text}\n{source.take()}"
        cells = header.split(text)
    return cells


def _starts_row(header: Header, line: str) -> bool:
    cells = header.fit(header.split(line)) or []
    ids = [cell for name, cell in zip(header.names, cells, strict=False) if name in ("jobid", "jobidraw")]
    return bool(ids) and all(_has_shape("jobid", cell) for cell in ids)
