"""Finds the header of sacct's text, and fits a row's cells to its columns."""

import csv
import re
from collections import Counter
from functools import cache

FORMAT = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,QOS,JobName,State,ExitCode,Submit,Start,End,ElapsedRaw,Suspended,"
    "NodeList,AllocTRES,ReqTRES,TotalCPU,MaxRSS,TRESUsageInTot,Timelimit,Eligible,Reason"
)
# Not in every version of sacct. They are not in FORMAT either, as a user's text in them can break a file's rows.
SUBMISSION_COLUMNS = ("SubmitLine", "WorkDir", "StdOut", "StdErr")
OTHER_COLUMNS = "Elapsed,AllocCPUs,AllocGRES,NCPUs,NNodes,ReqMem,TimelimitRaw"
KNOWN_COLUMNS = frozenset(f"{FORMAT},{OTHER_COLUMNS}".lower().split(","))
READ_COLUMNS = KNOWN_COLUMNS | {name.lower() for name in SUBMISSION_COLUMNS}
FREE_TEXT_COLUMNS = frozenset({
    "jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir", "extra", "wckey",
    "container", "stdin", "stdout", "stderr",
})  # fmt: skip
# These hold commas, as does every TRES column.
LIST_COLUMNS = frozenset({"nodelist", "partition", "flags", "allocgres", "reqgres", "licenses"})

JOB_ID_SHAPE = re.compile(r"\d+([_+.].*|[,' ]\d.*)?", re.S)
TIME_SHAPE = re.compile(r"(\d{4}.{5,}|\d\d?[-./ ].{8,}|[a-z]{3}.*\d:\d\d.*|0|unknown|none)?", re.I | re.S)
EXIT_CODE_SHAPE = re.compile(r"(\d+:\d+)?")
NUMBER_SHAPE = re.compile(r"[-\d:.]*|invalid", re.I)
# What a column's values look like, loosely: enough to tell whether cells have slipped sideways.
SHAPES = {
    **dict.fromkeys(["jobid", "jobidraw"], JOB_ID_SHAPE),
    **dict.fromkeys(["submit", "start", "end", "eligible"], TIME_SHAPE),
    **dict.fromkeys(["exitcode", "derivedexitcode"], EXIT_CODE_SHAPE),
    **dict.fromkeys(["elapsed", "elapsedraw", "suspended", "totalcpu"], NUMBER_SHAPE),
    **dict.fromkeys(["ncpus", "alloccpus", "uid", "gid"], NUMBER_SHAPE),
    "state": re.compile(r"[a-z_]+( by \d+)?\+?", re.I),
    "nodelist": re.compile(r"([^\[\]=]|\[[^\[\]]*\])*"),
    "workdir": re.compile(r"(/.*)?", re.S),
    "": re.compile(""),
}

GAP_BETWEEN_WORDS = re.compile(r'(?<=\w)"?([^\w"]+)"?(?=\w)')
WIDTH_OR_PUNCTUATION = re.compile(r"%-?\d+|[\W_]")
QUOTED_LINE_BREAK = re.compile(r'"[^"]*\n')
MIN_KNOWN_COLUMNS = 2
MAX_DELIMITERS_TRIED = 4
MAX_SURPLUS_CELLS = 500
MAX_COLUMNS_TO_REGROUP = 299  # the search recurses once for each


class Header:
    def __init__(self, line: str, delimiter: str) -> None:
        self.delimiter = delimiter
        self.is_quoted = '"' in line
        self.names = [WIDTH_OR_PUNCTUATION.sub("", name).lower() for name in line.split(delimiter)]
        self.known_names = KNOWN_COLUMNS.intersection(self.names)
        self.width = len(self.names)
        # A trailing delimiter adds a column with no name, which a row may leave out.
        self.named_width = max(index for index, name in enumerate(self.names) if name) + 1

    @classmethod
    def of(cls, line: str) -> "Header | None":
        """Returns the header that the line is, with the delimiter that gives the most known columns, or None."""
        words = re.findall(r"[a-z]+", line.lower().replace("_", ""))
        if len(KNOWN_COLUMNS.intersection(words)) < MIN_KNOWN_COLUMNS:
            return None
        gaps = Counter(gap.strip(' "') or " " for gap in GAP_BETWEEN_WORDS.findall(line))
        candidates = [cls(line, gap) for gap, _ in gaps.most_common(MAX_DELIMITERS_TRIED)]
        best = max(candidates, key=lambda header: len(header.known_names), default=None)
        if best is None or len(best.known_names) < MIN_KNOWN_COLUMNS:
            return None
        # A title may mention columns too, but among other words.
        if best.delimiter == " " and len(best.known_names) * 2 < len(line.split()):
            return None
        return best

    def split(self, text: str) -> list[str]:
        """Returns the row's cells, of which there may be too few or too many."""
        plain = text.split(self.delimiter)
        if '"' not in text or len(self.delimiter) > 1:
            return plain
        # sacct itself quotes nothing, so between its bars a quote is most likely part of a name.
        is_from_sacct = self.delimiter == "|" and not self.is_quoted and len(plain) == self.width
        if is_from_sacct and not QUOTED_LINE_BREAK.search(text):
            return plain
        try:
            unquoted = next(csv.reader([text], delimiter=self.delimiter, strict=True, skipinitialspace=True))
        except csv.Error:
            return plain
        return unquoted if len(unquoted) >= self.named_width else plain

    def is_open(self, text: str, cells: list[str]) -> bool:
        """Whether the row stops short after free text, or inside quotes, and so may go on in the next line."""
        if len(cells) < self.named_width:
            return not FREE_TEXT_COLUMNS.isdisjoint(self.names[: len(cells)])
        return self.delimiter != "|" and text.count('"') % 2 == 1 and f'{self.delimiter}"' in text

    def ends_in_free_text(self, cells: list[str]) -> bool:
        """Whether the row's last value is free text, with no delimiter after it to close it."""
        if self.names[-1] in FREE_TEXT_COLUMNS:
            return True
        return self.names[self.named_width - 1] in FREE_TEXT_COLUMNS and len(cells) < self.width

    def starts_row(self, line: str) -> bool:
        """Whether the line is a whole row, with a job id where one belongs."""
        cells = self.split(line)
        if len(cells) < self.named_width:
            return False
        row = zip(self.names, self.fit(cells) or [], strict=False)
        ids = [cell for name, cell in row if name in ("jobid", "jobidraw")]
        return bool(ids) and all(_has_shape("jobid", cell) for cell in ids)

    def fit(self, cells: list[str]) -> list[str] | None:
        """Returns a value for each column, or None if the cells cannot be made to fit."""
        if len(cells) < self.named_width:
            return None
        surplus = len(cells) - self.width
        has_unnamed_values = any(cells[self.named_width :])
        if surplus <= 0 and not has_unnamed_values:
            return cells + [""] * -surplus
        if surplus <= 0:
            return cells if surplus == 0 and self._has_shapes(cells) else None
        if self.names[-1] not in FREE_TEXT_COLUMNS and not has_unnamed_values and self._has_shapes(cells):
            return cells[: self.width]
        if surplus > MAX_SURPLUS_CELLS or self.width > MAX_COLUMNS_TO_REGROUP:
            return None
        return self._regroup(cells)

    def _has_shapes(self, cells: list[str]) -> bool:
        return all(_has_shape(name, cell) for name, cell in zip(self.names, cells, strict=False) if name)

    def _regroup(self, cells: list[str]) -> list[str] | None:
        """Gives the surplus cells to the columns that can hold a delimiter, so that every other keeps its shape."""

        @cache
        def values_from(column: int, first_cell: int) -> list[str] | None:
            surplus = (len(cells) - first_cell) - (self.width - column)
            if column == self.width:
                return None if surplus else []
            name = self.names[column]
            for taken in self._cell_counts(name, surplus):
                value = self.delimiter.join(cells[first_cell : first_cell + taken])
                if not _has_shape(name, value):
                    continue
                later_values = values_from(column + 1, first_cell + taken)
                if later_values is not None:
                    return [value, *later_values]
            return None

        return values_from(0, 0)

    def _cell_counts(self, name: str, surplus: int) -> range:
        """Returns how many cells the column might take up, the likeliest first."""
        has_commas = self.delimiter == ","
        most = surplus + 1
        # A submit line is private, so none of it may slip into a job's name.
        greediest = "submitline" if "submitline" in self.names else "jobname"
        if name == greediest or (has_commas and "tres" in name):
            return range(most, 0, -1)
        if name in FREE_TEXT_COLUMNS or (has_commas and name in LIST_COLUMNS):
            return range(1, most + 1)
        return range(1, 2)


def _has_shape(name: str, value: str) -> bool:
    if "tres" in name and value.strip():
        items = value.split(",")
        keys = {item.partition("=")[0] for item in items if "=" in item}
        return len(keys) == len(items)
    return name not in SHAPES or bool(SHAPES[name].fullmatch(value.strip()))
